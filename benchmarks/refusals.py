"""How long each refusal takes under a cap on memory. Usage: python -m benchmarks.refusals"""

import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import describe_machine
from paceline.cli.output import print_table
from tests.support.command import Command
from tests.support.oversized import BODIES, CASES, Case, Refusal, refuse, refuse_body


def row(name: str, refusal: Refusal, wanted: str) -> list[str]:
    if wanted not in refusal.message:
        sys.exit(f"{name} was not refused as it should be: {refusal.message}")
    return [name, f"{refusal.cpu_seconds:.2f}"]


def main() -> None:
    cases = {"For comparison: an empty manifest": Case("apply", str, "no manifest")} | CASES
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row(name, refuse(case, Path(scratch)), case.refusal) for name, case in cases.items()]
        paceline = Command(Path(scratch) / "data")
        with paceline.up():
            rows += [row(name, refuse_body(name, paceline.data), wanted) for name, (*_, wanted) in BODIES.items()]
    print_table(["input", "cpu seconds"], rows)
    print(describe_machine())


if __name__ == "__main__":
    main()
