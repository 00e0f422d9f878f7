"""Prints the journal's verdicts, and exits by the worst of them."""

import sys
from collections.abc import Sequence

from paceline.api.wire import Verdict
from paceline.cli import EXIT_BAD_INPUT, EXIT_NO
from paceline.cli.output import print_json, say, tell

_BAD_INPUT_CODES = ("malformed", "invalid", "too_large")


def report(verdicts: list[Verdict], as_json: bool, places: Sequence[str] = ()) -> None:
    """`places` says where each request was written."""
    if as_json:
        print_json(verdicts)
    for index, verdict in enumerate(verdicts):
        if verdict.state == "rejected":
            place = f"{places[index]}: " if places else ""
            tell(f"{place}{_subject(verdict)} rejected ({verdict.code}): {verdict.reason}")
        elif not as_json:
            say(f"{_subject(verdict)} {verdict.change or verdict.state}")
    if codes := [verdict.code for verdict in verdicts if verdict.state == "rejected"]:
        sys.exit(EXIT_BAD_INPUT if any(code in _BAD_INPUT_CODES for code in codes) else EXIT_NO)


def _subject(verdict: Verdict) -> str:
    if verdict.job:
        return f"job {verdict.job}"
    if verdict.pool:
        return f"pool {verdict.pool}"
    return "request" if verdict.state == "rejected" else "settings"
