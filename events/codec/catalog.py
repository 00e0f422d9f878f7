"""Every type that travels as an Avro record of its own."""

from typing import get_args

from msgspec import Struct

from paceline.events.commands import Commands, Heartbeats
from paceline.events.decisions import Decision
from paceline.events.entries import Entry, RoundBody
from paceline.events.inputs import InputEvent
from paceline.events.specs import NodeSpec

WIRE_TYPES: tuple[type[Struct], ...] = (
    *get_args(InputEvent),
    *get_args(Decision),
    Commands,
    Heartbeats,
    NodeSpec,
    Entry,
    RoundBody,
)
