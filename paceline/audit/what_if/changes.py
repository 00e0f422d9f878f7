"""The settings, pools and nodes that a what-if changes."""

from msgspec import Struct

from paceline.events.specs import NodeSpec, PoolSpec, SettingsChange


class Changes(Struct, frozen=True, kw_only=True):
    """Each holds from the start, in place of whatever the history says of that setting, pool or node."""

    settings: SettingsChange = SettingsChange()
    pools: tuple[PoolSpec, ...] = ()
    nodes: tuple[NodeSpec, ...] = ()
