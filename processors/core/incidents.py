"""What the core makes of the leader's news about the cell itself."""

from collections.abc import Callable
from typing import Any

from paceline.processors.core.world import World

INCIDENT_HANDLERS: dict[type, Callable[[World, Any], None]] = {}
