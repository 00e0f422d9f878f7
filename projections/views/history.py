"""A decision as lines in the histories of the jobs that it concerns."""

from collections.abc import Iterator

from paceline.events import decisions as d
from paceline.events.redaction import may_quote_manifest
from paceline.events.specs import SECOND
from paceline.events.units import show_duration, show_resources
from paceline.events.wire.views import HistoryLine
from paceline.events.wording import show_instances, show_nodes
from paceline.projections.state import RUNNING, Job, State


def rejection(answer: d.Answered) -> d.Reason | None:
    return d.Reason(answer.code, answer.reason) if may_quote_manifest(answer) else None


def history_lines(state: State, event: d.Decision) -> Iterator[tuple[int, HistoryLine]]:
    """Pairs of a job's number and a line. Call it just before `evolve`, while the runs that end are still known."""
    seq, time = state.cell.seq, state.cell.time / SECOND
    match event:
        case d.Answered(kind="job", first_seq=None, change=change) if event.uid and change != "created":
            what = "steer its rollout" if event.action == "rollout" else f"{event.action} it"
            text = f"{event.principal} asked to {what}" + (f": {event.reason}" if event.reason else "")
            line = HistoryLine(
                seq=seq, time=time, event="requested", text=text, principal=event.principal, reason=rejection(event)
            )
            yield int(event.uid.rpartition("@")[2]), line
        case d.JobAccepted(spec=spec):
            asks = " + ".join(f"{group.instances} x ({show_resources(group.resources)})" for group in spec.groups)
            if spec.training:
                least, most = spec.training.min_instances, spec.training.max_instances
                asks = f"{least} to {most} x ({show_resources(spec.groups[0].resources)})"
            text = f"{event.owner} submitted {asks} to {spec.pool}"
            yield event.job, HistoryLine(seq=seq, time=time, event="submitted", text=text, principal=event.principal)
        case d.JobsWaiting(reason=reason):
            line = HistoryLine(seq=seq, time=time, event="waiting", text=reason.text, reason=reason)
            yield from ((job, line) for job in event.jobs)
        case d.ProgressMeasured() | d.SizeWanted() | d.Paced(resized=False):
            return
        case d.RunsStopping(reason=reason) if claimant := state.job_with_uid(reason.claimant):
            name, text = _describe(state.jobs[event.job], event, state.cell.time)
            line = HistoryLine(seq=seq, time=time, event=name, text=text, principal=claimant.principal, reason=reason)
            yield event.job, line
        case _ if (number := getattr(event, "job", None)) is not None:
            name, text = _describe(state.jobs[number], event, state.cell.time)
            yield number, HistoryLine(seq=seq, time=time, event=name, text=text, reason=getattr(event, "reason", None))


def _describe(job: Job, event: d.Decision, now: int) -> tuple[str, str]:
    match event:
        case d.JobUpdated():
            if event.reason:
                return "rolled back", f"to version {event.version}: {event.reason.text}"
            return "updated", f"version {event.version}"
        case d.JobScaled():
            return "scaled", f"from {job.instances} to {event.instances} instances"
        case d.JobReleased():
            return (
                "released",
                "all that it waited for has succeeded" if job.parent is None else "the last copy has ended",
            )
        case d.JobEnding() | d.JobEnded():
            name: str = event.state if isinstance(event, d.JobEnded) else "ending"
            return name, event.reason.text if event.reason else "every instance succeeded"
        case d.RoomKept() | d.RoomReleased():
            return _describe_room(job, event, now)
        case d.RunsPlaced():
            return "placed", _show_placement(job, event)
        case d.RunsStopping():
            name = "evicted" if event.outcome == "preempted" else "stopping"
            return name, f"{_show_runs(job, event.runs)}: {event.reason.text}"
        case d.RunsEnded():
            told = event.outcome == "preempted" and all(job.runs[run].stop for run in event.runs)  # as `evicted`
            why = f": {event.reason.text}" if event.reason and not told else ""
            again = f"; trying again in {show_duration(event.until - now)}" if event.until else ""
            return f"run {event.outcome}", f"{_show_runs(job, event.runs)}{why}{again}"
        case d.InstancesRequeued():
            return "requeued", show_instances(event.instances)
    return _describe_other(job, event)


def _describe_room(job: Job, event: d.RoomKept | d.RoomReleased, now: int) -> tuple[str, str]:
    if isinstance(event, d.RoomKept):
        when = f", expected free in {show_duration(event.start - now)}" if event.start else ""
        name = "nominated" if event.kind == "promise" else "backfill reservation"
        return name, f"room is kept {f'on {show_nodes(event.nodes)}' if event.nodes else 'in its pool'}{when}"
    if event.rest_until is not None:
        return "reservation lapsed", "the work in its way has no time limit and did not end"
    return "nomination ended" if job.nomination else "reservation ended", "room is no longer kept for it"


def _describe_other(job: Job, event: d.Decision) -> tuple[str, str]:
    """What happens only to long-running, scheduled and training jobs."""
    match event:
        case d.RolloutChanged():
            return f"rollout {event.change}", f"version {job.version}"
        case d.RolloutStalled():
            return (
                ("rollout stalled", event.reason.text)
                if event.reason
                else ("rollout goes on", f"version {job.version}")
            )
        case d.RunsReady():
            return "ready" if event.ready else "not ready", _show_runs(job, event.runs)
        case d.DaemonPinned():
            added = [node for node in event.nodes if node]
            gone = [job.pinned[instance] for instance in event.instances if instance in job.pinned]
            changes = (f"{verb} {show_nodes(nodes)}" for verb, nodes in (("joins", added), ("leaves", gone)) if nodes)
            return "nodes changed", f"it {' and '.join(changes)}"
        case d.ScheduleFired():
            return ("skipped", event.reason.text) if event.reason else ("fired", "it started a copy of itself")
        case d.Paced():
            return (
                "resized",
                f"from {job.training.size if job.training else 0} to {event.size}{', split' * event.split}",
            )
        case d.QueueChanged():
            return "queue changed", f"to the {'low' if event.low else 'high'} queue"
    raise TypeError(f"no history line for {type(event).__name__}")


def _show_runs(job: Job, runs: list[int]) -> str:
    found = [job.runs[run] for run in runs]
    successors = job.rollout.successors if job.rollout else {}
    notes = _which_runs(job, [run.attempt for run in found], sum(successors.get(r.instance) == r.id for r in found))
    return _show_places([run.instance for run in found], [run.node for run in found], notes)


def _show_placement(job: Job, event: d.RunsPlaced) -> str:
    instances = event.instances if job.rollout else []
    attempts = [job.attempts[instance] + 1 for instance in instances]
    notes = _which_runs(job, attempts, sum(job.slots[instance] == RUNNING for instance in instances))
    return _show_places(event.instances, event.nodes, [*notes, "nominated" if event.rule == "promise" else event.rule])


def _which_runs(job: Job, attempts: list[int], successors: int) -> list[str]:
    """Only an instance of a service can have two runs at once."""
    if job.spec.type != "service":
        return []
    if len(attempts) == 1:
        return ["successor"] * successors + [f"attempt {attempts[0]}"]
    return [f"{successors} successor{'s' * (successors > 1)}"] if successors else []


def _show_places(instances: list[int], nodes: list[str], notes: list[str]) -> str:
    return f"{show_instances(instances)} on {show_nodes(nodes)}" + (f" ({', '.join(notes)})" if notes else "")
