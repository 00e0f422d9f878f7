"""Health checks, with the defaults that Peloton takes from Mesos."""

from collections.abc import Callable

from paceline.events.fields import text
from paceline.importers.foreign.keys import Key
from paceline.importers.foreign.peloton.fields import enum
from paceline.importers.foreign.result import Manifest, stated
from paceline.importers.foreign.values import count, flag, word

Command = str | list[str]

_type = enum("", "command", "http", "grpc")
_TIMING = {
    "initial_delay": ("initialintervalsecs", 15),
    "period": ("intervalsecs", 10),
    "timeout": ("timeoutsecs", 20),
    "failure_threshold": ("maxconsecutivefailures", 3),
}


def probe(check: Key, ports: list[str], finish: Callable[[Command], Command]) -> Manifest | None:
    if not check:
        return None
    if not check["enabled"].read(flag, False):
        check.drop("without `enabled: true`, Peloton does not run it either")
        return None
    kind = check["type"].read(_type)
    test = _exec(check, finish) if kind == "command" else _http(check, ports) if kind == "http" else None
    if test is None:
        check.drop("it has no command, and no plain HTTP port, to check")
        return None
    return test | {ours: check[theirs].read(count) or default for ours, (theirs, default) in _TIMING.items()}


def _exec(check: Key, finish: Callable[[Command], Command]) -> Manifest | None:
    if program := check["command"]["value"].read(word):
        return {"exec": finish([program, *(item.require(text) for item in check["command"]["arguments"].items())])}
    script = check["commandcheck"]["command"].read(text, "")
    return {"exec": finish(script)} if script.strip() else None


def _http(check: Key, ports: list[str]) -> Manifest | None:
    request = check["httpget"] or check["httpcheck"]
    named = request["portspec"]["name"].read(word)
    port = (
        request["portspec"]["value"].read(count) or request["port"].read(count) or (named if named in ports else None)
    )
    if request["scheme"].read(word, "").lower() not in ("", "http") or not (port or ports):
        return None
    return {"http_get": stated(port=port, path="/" + request["path"].read(word, "").removeprefix("/"))}
