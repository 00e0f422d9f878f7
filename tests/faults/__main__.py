"""Runs the fault simulator on some seeds: `python -m tests.faults 0-9999`, or `python -m tests.faults 17 --trace`."""

import argparse
import sys
import time
from collections import Counter

from tests.faults.simulation import simulate

_REPORT_EVERY = 250


def seeds(text):
    first, _, last = text.partition("-")
    if not (found := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("seeds", type=seeds, help="a seed, or a range such as 0-9999")
    parser.add_argument("--trace", action="store_true", help="print each fault, round and log line")
    options = parser.parse_args()
    counts, done, failed = Counter(), 0, []
    try:
        for seed in options.seeds:
            result = simulate(seed, print if options.trace else None)
            counts.update(result.counts)
            done += 1
            failed += [seed] * bool(result.failure)
            if result.failure or len(options.seeds) == 1:
                print(result, flush=True)
            if done % _REPORT_EVERY == 0:
                print(f"{done} seeds, {len(failed)} failed, {time.process_time():.0f} s of cpu", flush=True)
    except KeyboardInterrupt:
        print("interrupted")
    places = {name.partition(" at ")[2] for name in counts} - {""}
    for name, count in sorted(counts.items()):
        if " at " not in name:
            print(f"{count:>12,} {name}")
    print(f"{len(places):>12,} kinds of step at which a process was harmed")
    print(f"{done} seeds in {time.process_time():.0f} s of cpu; {len(failed)} failed", *failed)
    return bool(failed) or done < len(options.seeds)


if __name__ == "__main__":
    sys.exit(main())
