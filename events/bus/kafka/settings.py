"""The settings of every Kafka client, in one place. This module does not import aiokafka."""

import os
import re
import ssl
from typing import Any, Self

from msgspec import Struct

from paceline.events.errors import InputError

ENV_PREFIX = "PACELINE_KAFKA_"

# Only when a request times out does a client look for a hung broker's successor. This is just over the 9 s in which
# Kafka names one, and well under a node's timeout.
_LONGEST_REQUEST = 10
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(\d{1,5})")


class KafkaSettings(Struct, frozen=True, kw_only=True):
    """How to reach a cluster. `broker` is HOST:PORT, or several with commas; `timeout` bounds each call, in seconds."""

    broker: str
    security_protocol: str = "PLAINTEXT"
    sasl_mechanism: str = "PLAIN"
    sasl_username: str | None = None
    sasl_password: str | None = None
    ssl_cafile: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None
    timeout: float = 30

    def __post_init__(self) -> None:
        self.addresses()
        for name, value, allowed in (
            ("SECURITY_PROTOCOL", self.security_protocol, _PROTOCOLS),
            ("SASL_MECHANISM", self.sasl_mechanism, _MECHANISMS),
        ):
            if value not in allowed:
                raise InputError(f"{ENV_PREFIX}{name} is {value!r}; it must be one of {', '.join(allowed)}.")
        if self.security_protocol.startswith("SASL") and not (self.sasl_username and self.sasl_password):
            raise InputError(f"{self.security_protocol} needs {ENV_PREFIX}SASL_USERNAME and {ENV_PREFIX}SASL_PASSWORD.")

    def __repr__(self) -> str:
        """Leaves the password out."""
        return f"KafkaSettings(broker={self.broker!r}, security_protocol={self.security_protocol!r})"

    @classmethod
    def from_env(cls, broker: str) -> Self:
        """Take each security setting from `PACELINE_KAFKA_<NAME>`."""
        names = [name for name in cls.__struct_fields__ if name not in ("broker", "timeout")]
        found: dict[str, Any] = {name: value for name in names if (value := os.environ.get(ENV_PREFIX + name.upper()))}
        return cls(broker=broker, **found)

    @property
    def has_login(self) -> bool:
        protocol = self.security_protocol
        return protocol.startswith("SASL") or (protocol == "SSL" and self.ssl_certfile is not None)

    def addresses(self) -> list[tuple[str, int]]:
        addresses = []
        for address in self.broker.split(","):
            match = _ADDRESS.fullmatch(address.strip())
            if not match or not 0 < int(match[2]) < 65536:
                raise InputError(f"The broker address {address!r} must be HOST:PORT.")
            addresses.append((match[1].strip("[]"), int(match[2])))
        return addresses

    def ssl_context(self) -> ssl.SSLContext | None:
        if not self.security_protocol.endswith("SSL"):
            return None
        loading = self.ssl_cafile
        try:
            context = ssl.create_default_context(cafile=loading)
            if loading := self.ssl_certfile:
                context.load_cert_chain(loading, self.ssl_keyfile)
        except OSError as error:
            raise InputError(f"Cannot load the TLS certificate {loading}: {error}") from error
        return context

    def security(self) -> dict[str, Any]:
        return {
            "security_protocol": self.security_protocol,
            "ssl_context": self.ssl_context(),
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.sasl_username,
            "sasl_plain_password": self.sasl_password,
        }

    def connection(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client."""
        return {
            "bootstrap_servers": [address.strip() for address in self.broker.split(",")],
            "client_id": "paceline",
            "request_timeout_ms": int(min(self.timeout, _LONGEST_REQUEST) * 1000),
            **self.security(),
        }

    def consumer(self) -> dict[str, Any]:
        """aiokafka's own defaults would read aborted records, commit offsets unasked, and skip the past."""
        return {
            **self.connection(),
            "isolation_level": "read_committed",
            "enable_auto_commit": False,
            "auto_offset_reset": "earliest",
            "max_partition_fetch_bytes": 4 << 20,
        }

    def producer(self) -> dict[str, Any]:
        return {**self.connection(), "acks": "all", "enable_idempotence": True, "max_batch_size": 256 << 10}
