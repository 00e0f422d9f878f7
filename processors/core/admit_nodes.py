"""Requests about nodes."""

from paceline.events import decisions as d
from paceline.events.inputs import DrainNode, RemoveNode, UndrainNode
from paceline.events.principals import Principal
from paceline.processors.core.nodes import give_up_on, release_room_on, runs_on
from paceline.processors.core.refusal import Grant, Refusal, did_you_mean
from paceline.processors.core.world import World
from paceline.projections.state import Node


def drain(world: World, request: DrainNode, who: Principal) -> Grant:
    node, deadline = _node(world, request.node), world.now + request.notice
    if node.reclaimed and node.drain_deadline is not None:  # the machine goes then, whatever anyone asks
        deadline = min(deadline, node.drain_deadline)
    release_room_on(world, {request.node})
    world.emit(d.NodeDraining(node=request.node, deadline=deadline, reclaim=request.reclaim or node.reclaimed))
    return Grant(request.node, "updated")


def undrain(world: World, request: UndrainNode, who: Principal) -> Grant:
    if _node(world, request.node).drain_deadline is None:
        return Grant(request.node, "unchanged")
    world.emit(d.NodeDraining(node=request.node, deadline=None))
    return Grant(request.node, "updated")


def remove(world: World, request: RemoveNode, who: Principal) -> Grant:
    node, name = _node(world, request.node), request.node
    if node.up:
        raise Refusal("node_is_up", f"{name} is still heard from. Drain it, stop its agent, and wait until it is lost")
    if node.volumes:
        volume = node.volumes[0]
        reason = f"{name} has the volume of instance {volume.instance} of {volume.name}. Release or delete that first"
        raise Refusal("node_has_volumes", reason)
    give_up_on(world, runs_on(world, name))
    world.emit(d.NodeRemoved(node=name))
    return Grant(name, "deleted")


def _node(world: World, name: str) -> Node:
    if name not in world.state.nodes:
        raise Refusal("unknown_node", f"there is no node {name}.{did_you_mean(name, world.state.nodes)}")
    return world.state.nodes[name]
