"""The flags with which `import` and `apply` read other schedulers' files."""

import click

from paceline.cli.flags import pairs
from paceline.events.fields import FieldError
from paceline.events.manifests import values
from paceline.importers.foreign import Target

cluster_size_option = click.option(
    "--cluster-size",
    metavar="NAME=AMOUNT,...",
    help="YARN: what its percentages are of, as in cpu=96,memory=384Gi. Without it they become shares.",
)


def target_of(cluster_size: str | None, pool: str | None = None) -> Target:
    written = pairs(map(str.strip, cluster_size.split(",")), "--cluster-size") if cluster_size is not None else {}
    try:
        size = values.pool_resources(written)
    except FieldError as error:
        raise error.under("--cluster-size") from None
    try:
        return Target(cluster_size=size, pool=None if pool is None else values.pool_name(pool))
    except FieldError as error:
        raise error.under("--pool") from None
