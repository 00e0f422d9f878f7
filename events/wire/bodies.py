"""The bodies of the API's answers, beside the views in `views.py`."""

from msgspec import Struct

HEALTH_PATH, READY_PATH, METRICS_PATH = "/v1/health", "/v1/ready", "/metrics"
POSITION_HEADER = "Paceline-Seq"
NEXT_PAGE_HEADER = "Paceline-Next"
MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_BATCH = 1000
MAX_PAGE = 10_000
MAX_WAIT_SECONDS = 300


class Verdict(Struct, kw_only=True, omit_defaults=True):
    """The journal's answer to a request. `state` is the job's, `applied` for anything else, or `rejected`."""

    seq: int
    request: str
    job: str | None = None
    pool: str | None = None
    node: str | None = None
    volume: str | None = None  # the job whose volumes are meant
    uid: str | None = None
    state: str
    change: str | None = None
    code: str | None = None
    reason: str | None = None
    changes: list[str] = []  # what an update changed


class Problem(Struct, kw_only=True, omit_defaults=True):
    """Why a call failed. `requests` holds the ids to send again, where they may or may not have been applied."""

    code: str
    reason: str
    requests: list[str] = []


class Health(Struct):
    """The process answers. It says nothing of the cluster."""

    alive: bool


class Readiness(Struct, kw_only=True):
    """Whether every role of this process can do its work. `reasons` has each that cannot."""

    ready: bool
    reasons: dict[str, str]


class JournalView(Struct, kw_only=True):
    """The journal's last entry, and the times of its first and last rounds. With `at`, it ends there."""

    cell_id: str
    seq: int
    epoch: int
    first_time: float | None
    last_time: float | None


class SettingsView(Struct, kw_only=True):
    """What holds for the whole cell. Times are in seconds."""

    placement: str
    preemption: bool
    preempt_after: float
    hold_after: float
    heartbeat_interval: float
    node_timeout: float
    brake_for: float
    resize_cost: float
    paused: bool
    max_live_jobs: int
    max_stored_bytes: int
