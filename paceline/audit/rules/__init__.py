"""The scheduling rules, written a second time as checks. They share only the events with the core."""

from paceline.audit.rules.checker import RuleChecker
from paceline.audit.rules.findings import Eviction, Violation

__all__ = ["Eviction", "RuleChecker", "Violation"]
