"""Gives each request its one answer."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec.structs import asdict, replace

from paceline.events import decisions as d
from paceline.events import inputs as i
from paceline.events.manifests.writing import settings_manifest
from paceline.events.principals import Principal, Role
from paceline.processors.core import admit_jobs, admit_nodes, admit_pools, admit_services
from paceline.processors.core.changes import changed_values
from paceline.processors.core.permit import permit
from paceline.processors.core.refusal import Grant, Refusal
from paceline.processors.core.world import World
from paceline.projections.state.names import parse_reference
from paceline.projections.state.recall import REQUEST_MEMORY

Kind = Literal["job", "pool", "node", "volume", "settings", "unknown"]


def _configure(world: World, request: i.Configure, who: Principal) -> Grant:
    old = world.state.cell.settings
    new = replace(old, **{key: value for key, value in asdict(request.change).items() if value is not None})
    if new.node_timeout < 2 * new.heartbeat_interval:
        raise Refusal("invalid", "node_timeout must be at least twice heartbeat_interval, or live nodes would be lost")
    if new != old:
        world.emit(d.SettingsChanged(settings=new))
    changes = changed_values(settings_manifest(old), settings_manifest(new))
    return Grant("", "updated" if changes else "unchanged", changes=changes)


def _refuse(world: World, request: i.BadRequest, who: Principal) -> Grant:
    own = [each.uid for each in world.state.namesakes(parse_reference(request.job).name) if each.principal == who.name]
    raise Refusal(request.code, request.reason, own[0] if len(own) == 1 else "")


HANDLERS: dict[type, tuple[str, Kind, Callable[[World, Any, Principal], Grant]]] = {
    i.SubmitJob: ("apply", "job", admit_jobs.submit),
    i.CancelJob: ("cancel", "job", admit_jobs.cancel),
    i.ScaleJob: ("scale", "job", admit_jobs.scale),
    i.SteerRollout: ("rollout", "job", admit_services.steer_rollout),
    i.ReleaseInstance: ("release", "job", admit_services.release_instance),
    i.DeleteVolumes: ("delete_volume", "volume", admit_services.delete_volumes),
    i.DrainNode: ("drain", "node", admit_nodes.drain),
    i.UndrainNode: ("undrain", "node", admit_nodes.undrain),
    i.RemoveNode: ("delete_node", "node", admit_nodes.remove),
    i.SetPool: ("apply", "pool", admit_pools.set_pool),
    i.DeletePool: ("delete_pool", "pool", admit_pools.delete_pool),
    i.Configure: ("configure", "settings", _configure),
    i.BadRequest: ("unknown", "unknown", _refuse),
}


def admit(world: World, request: i.Request, principal: str, role: Role) -> None:
    first = world.recall.answers.get((principal, request.id))
    if first and world.now - first.time > REQUEST_MEMORY:
        first = None
    if first and first.answer.digest == request.digest:
        world.emit(replace(first.answer, first_seq=first.seq))
        return
    action, kind, handle = HANDLERS[type(request)]
    if isinstance(request, i.BadRequest) and request.job:
        action, kind = "apply", "job"
    answer = d.Answered(
        request=request.id, principal=principal, digest=request.digest, action=action, kind=kind, state="rejected"
    )
    try:
        if first:
            raise Refusal("id_reused", f"the id {request.id} was used for another request, in entry {first.seq}")
        permit(world, request, who := Principal(principal, role))
        answer = replace(answer, **handle(world, request, who)._asdict())
    except Refusal as refusal:
        answer = replace(answer, name=_subject(request), uid=refusal.uid, code=refusal.code, reason=refusal.reason)
        if isinstance(request, i.BadRequest) and not first:
            answer = replace(answer, summary=request.summary)
    world.emit(answer)
    world.recall.note_answer(answer, world.state.cell.seq, world.now)


def _subject(request: i.Request) -> str:
    if isinstance(request, i.SubmitJob | i.SetPool):
        return request.spec.name
    return str(
        parse_reference(getattr(request, "job", "")).name
        or getattr(request, "pool", "")
        or getattr(request, "node", "")
    )
