"""`status`, as the roles of a cell on Kafka come one by one."""

import json
import signal
from pathlib import Path

from tests.support.cluster import Cluster


def test_status_names_the_missing_role(tmp_path: Path, broker: str, cell: str) -> None:
    with Cluster(tmp_path, broker, cell) as cluster:

        def expect(reason: str) -> None:
            cluster.until(lambda: (cluster.get("status") or {}).get("reason") == reason, reason)
            asked = cluster.attempt("status", "--json")
            assert (asked.returncode, json.loads(asked.stdout)["ready"]) == (1, False)

        cluster.serve("api", "api")
        expect("No scheduler leads the cell.")
        scheduler = cluster.serve("scheduler", "scheduler")
        expect("No node is ready.")
        scheduler.end(signal.SIGTERM)
        expect("No scheduler leads the cell.")
