"""Filters, pages, watches and completion, through the client and the command."""

import json
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from paceline import ApiError, Client
from paceline.events.wire.bodies import Update
from paceline.local.folder import DataFolder
from tests.support.cluster import PACELINE, PATIENCE, Cluster
from tests.support.command import Command
from tests.support.monitored import fetch, small_job


def until(updates: Iterator[Update[Any]], wanted: Callable[[Update[Any]], object]) -> Update[Any]:
    return next(filter(wanted, updates))


def test_jobs_are_filtered_and_paged_either_way(cluster: Cluster, client: Client) -> None:
    for number in range(5):
        labels = {"suite": "paged", "parity": ("even", "odd")[number % 2]}
        client.apply(small_job(f"page-{number}", "true" if number % 2 else "sleep 120", labels=labels))
    for name in ("page-1", "page-3"):
        client.wait(name, PATIENCE)

    def numbers(jobs: list[Any]) -> str:
        return "".join(job.name[-1] for job in jobs)

    assert numbers(client.jobs(labels=["suite", "parity=odd"])) == "13"
    assert numbers(client.jobs(text="EVEN page-", states=["running"])) == "024"
    assert client.jobs(labels=["suite=page"]) == []
    pages, after = [], None
    while not pages or after:
        page = client.jobs_page(limit=2, after=after, newest_first=True, labels=["suite=paged"])
        pages, after = [*pages, numbers(page.items)], page.next
    assert pages == ["43", "21", "0"]
    assert [node.name for node in client.nodes(labels=["gpu-model=A100"], text="loc")] == ["local"]
    assert client.nodes(labels=["gpu-model=T4"]) == []
    with pytest.raises(ApiError, match="KEY=VALUE"):
        client.jobs(labels=["=x"])

    first = cluster.attempt("get", "jobs", "-l", "suite=paged", "--limit", "3", "--position", "--json")
    assert [job["name"] for job in json.loads(first.stdout)] == ["page-0", "page-1", "page-2"]
    more, position = first.stderr.splitlines()
    assert int(position.split()[-1].rstrip(".")) >= (client.seq or 0)
    rest = cluster.json("get", "jobs", "-l", "suite=paged", "--after", more.split()[-1])
    assert [job["name"] for job in rest] == ["page-3", "page-4"]


def test_an_answer_names_the_position_that_it_reflects(client: Client) -> None:
    earlier, later = (client.apply({"kind": "Pool", "name": name}) for name in ("/earlier", "/later"))
    assert "/later" in [pool.name for pool in client.pools()]
    assert (client.seq or 0) >= later.seq
    assert "/later" not in [pool.name for pool in client.at(earlier.seq).pools()]
    assert client.seq == earlier.seq


def test_a_watch_gives_what_matches_and_then_each_change(client: Client) -> None:
    early = client.apply(small_job("early", labels={"suite": "watch"}))
    running = client.watch_jobs(states=["running"], labels=["suite=watch"])
    every, nodes, pools = client.watch_jobs(text="watch-"), client.watch_nodes(), client.watch_pools()
    first = next(running)
    assert (first.reset, [job.uid for job in first.items], first.seq >= early.seq) == (True, [early.uid], True)
    assert (next(every).items, next(nodes).items[0].runs, next(pools).reset) == ([], 1, True)

    client.apply(small_job("unwatched"))
    client.cancel("early")
    assert until(running, lambda update: update.gone).gone == [early.uid]
    client.apply(small_job("late", labels={"suite": "watch"}))
    assert [job.name for job in next(running).items] == ["late"]
    until(nodes, lambda update: update.items[0].runs == 2)

    client.send([{"apply": small_job("watch-refused", pool="/nowhere")}])
    assert [(job.name, job.state) for job in next(every).items] == [("watch-refused", "rejected")]
    client.apply({"kind": "Pool", "name": "/brief"})
    until(pools, lambda update: "/brief" in [pool.name for pool in update.items])
    client.delete_pool("/brief")
    assert until(pools, lambda update: update.gone).gone == ["/brief"]
    with pytest.raises(ApiError, match="pool"):
        next(client.watch_jobs(pool="no such/../pool"))


def test_get_watch_prints_a_line_for_each_change(data: Path, client: Client) -> None:
    with Command(data).start("get", "jobs", "followed", "--watch") as watching:
        try:
            assert watching.stdout
            client.apply(small_job("followed-not"))
            client.apply(small_job("followed"))
            lines = (line.split() for line in watching.stdout)
            assert next(lines)[0] == "SEQ"
            assert next(lines)[2:4] == [client.job("followed").uid, "running"]
            client.cancel("followed")
            assert any(line[3] == "cancelled" for line in lines)
        finally:
            watching.terminate()
    assert "--watch" in Command(data)("get", "jobs", "--watch", "--at", "1", code=2).stderr


@pytest.mark.parametrize(
    ("query", "says"), [("series?start=9&end=3", "`start`"), ("series?points=0", "points"), ("map?at=soon", "at must")]
)
def test_a_wrong_parameter_is_named(data: Path, query: str, says: str) -> None:
    folder = DataFolder(data)
    response, body = fetch(f"{folder.read_url()}/v1/{query}", {"Authorization": f"Bearer {folder.read_token()}"})
    assert response.status == 400
    assert says in json.loads(body)["reason"]


def test_bash_completes_commands_and_names(cluster: Cluster, data: Path, client: Client, tmp_path: Path) -> None:
    client.apply(small_job("tabbed"))
    client.send([{"apply": small_job("tab $(date)")}])
    program = Path(PACELINE[0]).with_name("paceline")
    script = f"""
        eval "$({program} completion bash)"
        offer() {{ COMP_WORDS=(paceline "$@"); COMP_CWORD=$#; COMPREPLY=(); _paceline_completion {program}; echo "${{COMPREPLY[*]}}"; }}
        offer dash; offer logs tab; offer drain lo; offer get pools /def
        PACELINE_DATA={tmp_path} offer logs tab
    """  # noqa: E501
    env = cluster.env | {"PACELINE_DATA": str(data)}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.stdout.splitlines(), done.stderr) == (["dashboard", "tabbed", "local", "/default", ""], "")
