"""This machine's clocks, and how network addresses are written."""

import ipaddress
import time

_BOOTED_AT = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def steady_time() -> float:
    """Like `time.time`, but it ignores any step forward since this process started."""
    return min(time.time(), _BOOTED_AT + time.clock_gettime(time.CLOCK_BOOTTIME))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
