"""How far a data folder's stores have read the journal."""

from contextlib import closing, suppress

import msgspec
from rocksdict import AccessType, Rdict

from paceline.events.journal import Position
from paceline.events.rocks import rocks_options
from paceline.local.folder import DataFolder

_STORES = ("scheduler", "dispatcher", "liveness", "projections")


def furthest_position(folder: DataFolder) -> Position:
    """The latest position of any store, read without changing it. A missing or damaged store is ignored."""
    positions = [Position()]
    for name in _STORES:
        path, read_only = folder.cache(name) / "rocksdb", AccessType.read_only()
        if (path / "CURRENT").exists():
            with suppress(Exception), closing(Rdict(str(path), rocks_options(), access_type=read_only)) as store:
                positions.append(msgspec.msgpack.decode(store[b"position"] or b"", type=Position))
    return max(positions, key=lambda position: position.seq)
