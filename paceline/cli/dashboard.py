"""`dashboard`: a link that signs in to the dashboard."""

from urllib.parse import quote

import click

from paceline.cli.output import say
from paceline.client import Client
from paceline.client.transport import find_server
from paceline.local.terminal import tell


@click.command()
@click.option("--no-token", is_flag=True, help="Leave the token out, for a link to share.")
def dashboard(no_token: bool) -> None:
    """Print a link to the dashboard, which signs in with your token.

    The token follows a `#`, so a browser never sends it as part of the address, and the page removes it at once.
    """
    with Client() as client:
        caller = client.whoami()
    server = find_server(None, None, None)
    say(f"{server.url}/" + ("" if no_token else f"#token={quote(server.token, safe='')}"))
    if not no_token:
        tell(f"Whoever has this link acts as {caller.name}. Keep it to yourself.")
