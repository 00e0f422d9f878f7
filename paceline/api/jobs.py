"""The routes under /v1/jobs."""

import asyncio
from contextlib import suppress
from typing import Annotated

from msgspec import Meta

from paceline.api.calls import Call, PageParams, Params, existing, pool_parameter
from paceline.api.problems import CallError
from paceline.api.wire import MAX_WAIT_SECONDS, LogPage, LogPiece
from paceline.events.decisions import JobState
from paceline.events.errors import PacelineError
from paceline.processors.core import insight
from paceline.projections.history import HistoryLine
from paceline.projections.queries import Page
from paceline.projections.views import Explanation, JobView, RunView
from paceline.sinks.logs.reader import NoSuchLogError

_START_POLL_SECONDS = 0.02


class JobsParams(PageParams):
    state: Annotated[tuple[JobState, ...], Meta(description="Only jobs in these states.")] = ()
    pool: Annotated[str, Meta(description="Only jobs in this pool or below it.")] = ""
    owner: Annotated[str, Meta(description="Only this owner's jobs.")] = ""


class JobParams(Params):
    job: Annotated[str, Meta(description="A uid, or a name, which means the latest job to bear it.")]


class WaitParams(JobParams):
    timeout: Annotated[float, Meta(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for its end.")] = 30


class LogParams(JobParams):
    run: Annotated[int, Meta(description="The run's `id`.")]
    offset: Annotated[int, Meta(ge=0, le=2**62, description="The `next_offset` of the page before.")] = 0
    wait: Annotated[float, Meta(ge=0, le=30, description="Seconds to wait for new output.")] = 0


async def list_jobs(call: Call, params: JobsParams) -> Page[JobView]:
    """List live, ended and rejected jobs, oldest first."""
    await call.catch_up()
    return call.queries.jobs(
        states=params.state,
        pool=pool_parameter(params.pool) if params.pool else None,
        owner=params.owner or None,
        after=params.after or None,
        limit=params.limit,
    )


async def get_job(call: Call, params: JobParams) -> JobView:
    """Get one job."""
    await call.catch_up()
    return call.job(params.job)


async def list_runs(call: Call, params: JobParams) -> list[RunView]:
    """List every attempt of a job's instances, in the order of their placement."""
    await call.catch_up()
    return existing(call.queries.runs(params.job), "job", params.job)


async def get_history(call: Call, params: JobParams) -> list[HistoryLine]:
    """List what happened to a job."""
    await call.catch_up()
    return existing(call.queries.history(params.job), "job", params.job)


async def explain_job(call: Call, params: JobParams) -> Explanation:
    """Say why a job waits, or where it ran."""
    await call.catch_up()
    view = call.job(params.job)
    if view.uid and (live := call.queries.live_job(view.uid)):
        return insight.explain(call.queries.state, live)
    return insight.explain_ended(view, call.queries.runs(params.job) or [])


async def wait_for_job(call: Call, params: WaitParams) -> JobView:
    """Get a job as soon as it has ended, or as it is when the timeout passes."""
    await call.catch_up()
    view = call.job(params.job)
    if view.finished is not None or view.uid is None:
        return view
    with suppress(TimeoutError):
        async with asyncio.timeout(params.timeout):
            await call.queries.ended(view.uid)
    return call.job(view.uid)


async def read_log(call: Call, params: LogParams) -> LogPage:
    """Read a page of a run's output from its node."""
    await call.catch_up()
    job = call.job(params.job)
    run = call.queries.run(job.uid or job.name, params.run)
    if run is None:
        raise CallError("not_found", f"{job.name} has no run {params.run}.")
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
