"""`token`: named tokens for the API."""

from datetime import UTC, datetime
from typing import Any, get_args

import click

from paceline.cli.flags import as_seconds
from paceline.cli.output import answer, json_option, print_json, print_table, say
from paceline.client import Client
from paceline.events.principals import TokenRole
from paceline.local.terminal import tell


@click.group()
def token() -> None:
    """Create, list and revoke the API's tokens. Admins do all three, and auditors may list."""


@token.command()
@click.argument("name")
@click.option("--principal", metavar="NAME", help="Whom it stands for, in pools and the journal. Default: NAME.")
@click.option("--role", type=click.Choice(get_args(TokenRole)), default="user", show_default=True)
@click.option("--expires", metavar="TIME", callback=as_seconds, help="How long it lasts, such as 30d. Default: no end.")
@click.option("--rate", type=float, metavar="N", help="The most calls a second. Default: no limit.")
@click.option("--pool", metavar="POOL", help="Where its jobs go if they name no pool. Default: /default.")
@json_option
def create(name: str, as_json: bool, **options: Any) -> None:
    """Create a token and print it. It cannot be shown again."""
    made = Client().create_token(name, expires_in=options.pop("expires"), **options)
    if as_json:
        print_json(made)
    else:
        tell(f"Created {made.name}, for {made.principal} as {made.role}. Keep this now: only its hash is stored.")
        say(made.token)


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List every token, revoked and expired ones too, with who created and revoked it."""
    tokens = Client().tokens()
    if as_json:
        print_json(tokens)
        return
    print_table(
        ["name", "principal", "role", "state", "rate", "created", "expires", "revoked", "pool"],
        [
            [
                each.name,
                each.principal,
                each.role,
                each.state,
                each.rate and f"{each.rate:g}/s",
                _when(each.created, each.created_by),
                _when(each.expires),
                _when(each.revoked, each.revoked_by),
                each.pool,
            ]
            for each in tokens
        ],
    )


@token.command()
@click.argument("name")
@json_option
def revoke(name: str, as_json: bool) -> None:
    """Revoke a token. The jobs that it submitted run on."""
    revoked = Client().revoke_token(name)
    answer(revoked, as_json, f"token {revoked.name} revoked")


def _when(seconds: float | None, by: str | None = None) -> str:
    if seconds is None:
        return ""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}" + (f" by {by}" if by else "")
