"""Tokens as the API shows them. Times are in seconds since 1970."""

from typing import Literal

from msgspec import Struct

from paceline.events.principals import Role, TokenRole


class TokenView(Struct, kw_only=True):
    """`rate` is the calls a second that each API replica allows it."""

    name: str
    principal: str
    role: TokenRole
    state: Literal["active", "expired", "revoked"]
    rate: float | None
    created: float
    created_by: str
    expires: float | None
    revoked: float | None
    revoked_by: str | None
    pool: str | None = None


class NewToken(TokenView, kw_only=True):
    """The only time that `token` is shown. The server keeps just its hash."""

    token: str


class Caller(Struct):
    """Whom a token stands for, and where its jobs go if they name no pool."""

    name: str
    role: Role
    pool: str | None = None
