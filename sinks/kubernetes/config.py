"""How the Kubernetes sink is set up. This module does not import the client library."""

import re
import ssl
from pathlib import Path

from msgspec import Struct

from paceline.events.errors import InputError
from paceline.sinks.common.retention import Retention

IN_CLUSTER = "in-cluster"
DEFAULT_NAMESPACE = "paceline-jobs"
DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class SinkConfig(Struct, frozen=True, kw_only=True):
    """`kubeconfig` is a file, or IN_CLUSTER for the pod's own account. Paceline's own pods go in `namespace`."""

    folder: Path
    kubeconfig: str
    namespace: str = DEFAULT_NAMESPACE
    address: str = ""  # where the API reaches the log server; empty means the host name
    log_host: str = "127.0.0.1"
    log_port: int = 0
    log_token: str
    log_tls: ssl.SSLContext | None = None
    retention: Retention = Retention()

    def __post_init__(self) -> None:
        if not DNS_LABEL.fullmatch(self.namespace):
            raise InputError(
                f"--kube-namespace is {self.namespace!r}, but must be at most 63 lower-case letters, digits and '-'."
            )
