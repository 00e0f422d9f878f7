"""How an agent is set up."""

import socket
from pathlib import Path

from msgspec import Struct, field

from paceline.events.errors import InputError
from paceline.events.specs import Resources
from paceline.sinks.common.config import OutputConfig


class TaskOptions(Struct, frozen=True, kw_only=True):
    """How tasks are confined, and what they are given. `runtime` is `none`, `auto`, or a command."""

    cgroups: bool = True
    cpu_quota: bool = False
    max_processes: int = 4096  # threads count too
    max_tasks: int = 0  # 0 leaves it to the scheduler
    user: str = ""  # for admins' jobs
    accounts: dict[str, str] = {}  # by principal, for users' jobs
    shared: dict[Path, bool] = {}  # what else those see, and whether they may write it
    runtime: str = "none"
    secrets: Path | None = None
    ports: tuple[int, int] = (10_000, 19_999)  # below those of gangs


class AgentConfig(OutputConfig, frozen=True, kw_only=True):
    """`resources` replace what the agent finds, and 0 hides one. With no `log_port` it serves no HTTP."""

    private: tuple[Path, ...] = ()  # the server's other files, which no user's job may see
    name: str = field(default_factory=socket.gethostname)
    resources: Resources = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    taints: dict[str, str] = field(default_factory=dict)
    tasks: TaskOptions = TaskOptions()

    def __post_init__(self) -> None:
        if self.log_port is not None and not self.log_token:
            raise InputError("An agent needs a token to serve logs: the one that the API uses.")
