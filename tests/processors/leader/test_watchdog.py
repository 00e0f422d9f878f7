"""A core that hangs."""

import asyncio
import threading

import pytest

from paceline.events.inputs import SubmitJob
from paceline.processors.core.engine import Core, warm_up
from paceline.processors.leader.epoch import Host
from paceline.processors.leader.scheduler import Scheduler, wall_clock
from paceline.processors.leader.watchdog import in_thread, patiently
from tests.support.schedulers import answered, submission
from tests.support.waiting import eventually


def spin(began, stopped):
    try:
        began.set()
        while not stopped.is_set():
            pass
    finally:
        stopped.set()


async def test_a_request_that_hangs_the_core_is_refused_and_the_next_is_served(embedded_bus, tmp_path):
    bus, stopped = embedded_bus, threading.Event()

    class HangingCore(Core):
        def decide(self, seq, now, inputs, recall):
            if any(isinstance(each.event, SubmitJob) and each.event.spec.name == "bad" for each in inputs):
                spin(threading.Event(), stopped)
            return super().decide(seq, now, inputs, recall)

    await asyncio.to_thread(warm_up)
    host = Host(name="s1", bus=bus, clock=wall_clock, new_core=HangingCore, patience=4)
    running = asyncio.create_task(Scheduler(host, tmp_path).run())
    try:
        await bus.publish(submission(bus, "bad"))
        await answered(bus, 1)
        await eventually(stopped.is_set)
        await bus.publish(submission(bus, "good"))
        refusal, welcome = await answered(bus, 2)
    finally:
        stopped.set()
        running.cancel()
        await asyncio.wait([running])
    assert (refusal.code, welcome.state) == ("quarantined", "pending")
    assert "did not finish in 4 s" in refusal.reason


async def test_cancelled_work_stops_and_its_thread_serves_the_next():
    began, stopped = threading.Event(), threading.Event()
    spinning = asyncio.create_task(in_thread(lambda: spin(began, stopped)))
    try:
        await eventually(began.is_set)
        spinning.cancel()
        await eventually(stopped.is_set)
    finally:
        stopped.set()
    assert await asyncio.gather(*(in_thread(lambda n=n: n) for n in range(50))) == list(range(50))


async def test_the_error_of_work_that_ends_in_time_is_its_own():
    with pytest.raises(ZeroDivisionError):
        await patiently(in_thread(lambda: 1 / 0), 60)
