"""What an agent remembers between starts, and the lock that keeps its folder its own."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec
import structlog

from paceline.events.errors import PacelineError
from paceline.events.files import locking
from paceline.events.specs import Settings
from paceline.sinks.common.plan import Applied

STATE_FILE = "ledger.sqlite"

log = structlog.get_logger(__name__)


class SavedState(msgspec.Struct, frozen=True, kw_only=True):
    """`held` gives the stop grace of each run that was started or stopped, and not yet forgotten.

    It is saved after the supervisor has acted, and not synced. So it can lag: after a crash the supervisor
    turns down the repeats, and after a reboot (another `boot`) no waiting command is trusted.
    """

    node: str = ""
    boot: str = ""
    offset: int = 0
    applied: Applied = Applied()
    held: dict[int, int] = {}
    ready: frozenset[int] = frozenset()  # those of them that the journal holds to be ready
    heartbeat_interval: int = Settings().heartbeat_interval


class StateStore:
    """One row in SQLite, which replaces it atomically without waiting for the disk."""

    def __init__(self, folder: Path) -> None:
        path = folder / STATE_FILE
        try:
            self.saved = self._open(path)
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            if isinstance(error, sqlite3.OperationalError):
                raise PacelineError(f"Cannot open the agent's saved state {path}: {error}.") from error
            log.warning("the saved state is damaged; starting a new one", path=str(path), error=str(error))
            self.close()
            for file in folder.glob(f"{STATE_FILE}*"):
                file.unlink()
            self.saved = self._open(path)

    def save(self, saved: SavedState) -> None:
        self._db.execute("replace into ledger (rowid, body) values (1, ?)", (msgspec.json.encode(saved),))
        self.saved = saved

    def close(self) -> None:
        self._db.close()

    def _open(self, path: Path) -> SavedState:
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.executescript(
            "pragma journal_mode = wal; pragma synchronous = normal; create table if not exists ledger (body blob)"
        )
        row = self._db.execute("select body from ledger").fetchone()
        return msgspec.json.decode(row[0], type=SavedState) if row else SavedState()


@contextmanager
def open_folder(folder: Path) -> Iterator[StateStore]:
    def in_use(holder: str) -> PacelineError:
        advice = "Stop it, or give this one its own data folder."
        return PacelineError(f"Another agent (pid {holder}) is using {folder}. {advice}")

    with ExitStack() as held:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            held.enter_context(locking(folder / "agent.lock", in_use))
        except OSError as error:
            raise PacelineError(f"Cannot use {folder} as the agent's folder: {error.strerror}.") from error
        yield held.enter_context(closing(StateStore(folder)))
