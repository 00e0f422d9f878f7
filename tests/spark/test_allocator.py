"""The real allocator on a real cluster, with this test as its driver and `sleep` as its executors."""

import json
import signal
import subprocess
import sys
import threading

import pytest

from paceline.spark.roster import MOST_WAITING

# The allocator ends its parent's other children with the driver, so its parent must not be pytest.
UNDER_A_SHELL = ("sh", "-c", '"$0" -m paceline.spark; true', sys.executable)


class Driver:
    def __init__(self, cluster, client, home):
        self.cluster, self.client, self.home = cluster, client, home
        self.heard = []
        (home / "bin").mkdir()
        (home / "bin/spark-class").touch(0o755)
        (home / "bin/spark-class").write_text(f'#!/bin/sh\necho "$@" >> {home}/starts; exec sleep 600')
        env = cluster.env | {"PACELINE_DATA": str(cluster.front.data)}
        self.process = subprocess.Popen(UNDER_A_SHELL, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._listener = threading.Thread(
            target=lambda: [self.heard.append(json.loads(it)) for it in self.process.stdout]
        )
        self._listener.start()

    def begin(self, conf):
        places = {"driver_url": "spark://nobody", "spark_home": str(self.home), "java_home": ""}
        self.say("application", name="test", cores=1, heap=1, memory=64, conf=conf, **places)
        answer = self.cluster.until(lambda: self.heard, "the allocator answers")[0]
        self.id = answer.get("id")
        return answer

    def say(self, kind, **fields):
        self.process.stdin.write(json.dumps({"type": kind, **fields}).encode() + b"\n")
        self.process.stdin.flush()

    def hears(self, kind):
        return self.cluster.until(lambda: [it for it in self.heard if it["type"] == kind], f"the driver hears {kind}")[
            0
        ]

    def executors(self, state):
        jobs = self.client.jobs(states=[state], labels=[f"spark-app={self.id}"])
        return [int(job.name.rpartition("-")[2]) for job in jobs]

    def has(self, running, pending):
        expected = [list(running), list(pending)]
        self.cluster.until(lambda: [self.executors("running"), self.executors("pending")] == expected, str(expected))

    def end(self):
        self.process.stdin.close()
        self.process.wait(90)
        self._listener.join()
        self.process.stdout.close()


@pytest.fixture
def driver(cluster, client, tmp_path):
    driver = Driver(cluster, client, tmp_path)
    yield driver
    driver.end()


def test_a_huge_backlog_is_asked_for_in_part_and_only_waiting_executors_are_withdrawn(driver):
    driver.begin({})
    driver.say("want", total=1_000_000)
    driver.has(running=range(1, 5), pending=range(5, 5 + MOST_WAITING))
    driver.say("want", total=1)
    driver.has(running=range(1, 5), pending=[])
    driver.say("release", executor="2")
    driver.has(running=[1, 3, 4], pending=[])
    assert not any(news["crashed"] for news in driver.heard[1:])
    driver.end()
    assert driver.executors("running") == []


def test_an_executor_on_a_drained_node_is_replaced_under_a_new_id(driver, client, cluster):
    driver.begin({"spark.cores.max": "1"})
    driver.say("want", total=5)
    cluster.until((driver.home / "starts").exists, "it starts")
    driver.say("launched", executor="1")
    client.drain("local", 0)
    try:
        assert driver.hears("gone")["crashed"] is False
        driver.has(running=[], pending=[2])
    finally:
        client.undrain("local")
    driver.has(running=[2], pending=[])
    assert (driver.home / "starts").read_text().count("--executor-id 1 ") == 1


def test_wishes_made_while_the_server_is_down_are_met_once_it_is_back(driver, cluster):
    driver.begin({})
    driver.say("want", total=1)
    driver.has(running=[1], pending=[])
    cluster.front.end(signal.SIGKILL)
    driver.say("want", total=2)
    cluster.front.start()
    cluster.wait_until_ready()
    driver.has(running=[1, 2], pending=[])
    driver.client.cancel(f"{driver.id}-1")
    assert driver.hears("gone")["executor"] == "1"
    driver.has(running=[2, 3], pending=[])


def test_a_pool_that_takes_no_executors_is_refused_at_once(driver):
    answer = driver.begin({"spark.paceline.pool": "/etl"})
    assert (answer["type"], "/etl" in answer["reason"]) == ("failed", True)


def test_a_pool_that_stops_fails_an_application_that_has_no_executors(driver, client):
    client.apply({"kind": "Pool", "name": "/closing"})
    driver.begin({"spark.yarn.queue": "root.closing"})
    client.apply({"kind": "Pool", "name": "/closing", "stopped": True})
    driver.say("want", total=1)
    assert "/closing" in driver.hears("failed")["reason"]
