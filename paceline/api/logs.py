"""The route for a run's output."""

import asyncio
from typing import Annotated

from msgspec import Meta

from paceline.api.access import check_may_read_output
from paceline.api.calls import Call
from paceline.api.jobs import JobParams
from paceline.api.log_wire import LogPage, LogPiece
from paceline.api.problems import CallError
from paceline.events.errors import PacelineError
from paceline.sinks.logs.reader import NoSuchLogError

_START_POLL_SECONDS = 0.02


class LogParams(JobParams):
    run: Annotated[int, Meta(description="The run's `id`.")]
    offset: Annotated[int, Meta(ge=0, le=2**62, description="The `next_offset` of the page before.")] = 0
    wait: Annotated[float, Meta(ge=0, le=30, description="Seconds to wait for new output.")] = 0


async def read_log(call: Call, params: LogParams) -> LogPage:
    """Read a page of a run's output from its node."""
    await call.catch_up()
    job = call.job(params.job)
    check_may_read_output(call, job)
    run = call.queries.run(job.uid or job.name, params.run)
    if run is None:
        raise CallError("not_found", f"{job.name} has no run {params.run}.")
    if run.node not in call.queries.state.nodes:
        raise CallError("no_log", f"{run.node} has been removed, and the output of run {run.id} with it.")
    node = call.queries.state.nodes[run.node].spec
    clock = asyncio.get_running_loop().time
    deadline = clock() + (0 if run.state == "ended" else params.wait)
    while True:
        try:
            chunk = await call.logs.read(
                node=node.name,
                log_url=node.log_url,
                cell=call.queries.position.cell_id,
                run=run.id,
                offset=params.offset,
                wait=max(deadline - clock(), 0),
            )
        except NoSuchLogError:
            if run.state == "ended":
                raise CallError("no_log", f"{node.name} keeps no output of run {run.id}.") from None
            if clock() >= deadline:
                return LogPage(pieces=[], next_offset=params.offset, skipped=0, complete=False)
            await asyncio.sleep(_START_POLL_SECONDS)
        except PacelineError as error:
            raise CallError("node_unreachable", str(error)) from None
        else:
            pieces = [LogPiece(piece.stream, piece.data) for piece in chunk.pieces]
            # A run that was lost with its node may never mark the end of its log.
            complete = chunk.complete or (run.state == "ended" and not pieces)
            return LogPage(pieces=pieces, next_offset=chunk.next_offset, skipped=chunk.skipped, complete=complete)
