"""What has befallen the cell, as far as `status` shows it."""

from msgspec import Struct


class Incidents(Struct, kw_only=True):
    restored_at: int | None = None
