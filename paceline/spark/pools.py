"""The pool that an application's settings name."""

from collections.abc import Mapping

from paceline.client import Client
from paceline.events.errors import InputError
from paceline.spark.arguments import POOL_KEY, QUEUE_KEY


def chosen_pool(conf: Mapping[str, str], client: Client) -> str | None:
    """A YARN queue is `root.etl.daily`, `etl.daily`, or `daily` if only one leaf has that name."""
    if pool := conf.get(POOL_KEY):
        return pool
    if not (queue := conf.get(QUEUE_KEY)):
        return None
    path = "/" + queue.removeprefix("root.").replace(".", "/").strip("/")
    names = [pool.name for pool in client.pools()]
    leaves = [name for name in names if not any(other.startswith(f"{name}/") for other in names)]
    if path in leaves or "." in queue or "/" in queue:
        return path
    namesakes = [leaf for leaf in leaves if leaf.endswith(path)]
    if len(namesakes) > 1:
        raise InputError(f"The queue {queue!r} could be {' or '.join(namesakes)}. Name one with --pool.")
    return namesakes[0] if namesakes else path
