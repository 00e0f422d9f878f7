"""YARN's capacity and fair schedulers. Each queue becomes a pool."""

from paceline.importers.foreign.yarn.capacity import CAPACITY
from paceline.importers.foreign.yarn.fair import FAIR
from paceline.importers.foreign.yarn.properties import (
    PREFIX,
    is_properties,
    is_wrapped,
    properties_of_xml,
    read_properties,
)

__all__ = ["CAPACITY", "FAIR", "PREFIX", "is_properties", "is_wrapped", "properties_of_xml", "read_properties"]
