"""Who is calling. Whoever may submit a job may run code, so every call but the health check needs a token."""

import hashlib
import hmac
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from paceline.api.problems import CallError


class Principal(Struct, frozen=True):
    name: str
    role: Literal["admin"]


ADMIN = Principal("admin", "admin")


class Tokens:
    def __init__(self, principals: Mapping[str, Principal]) -> None:
        self._known = [(_digest(token), principal) for token, principal in principals.items()]

    def identify(self, authorization: str) -> Principal:
        """The principal behind an Authorization header."""
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not token:
            raise CallError("unauthorized", "This call needs the header `Authorization: Bearer TOKEN`.")
        offered = _digest(token.strip())
        matches = [principal for known, principal in self._known if hmac.compare_digest(known, offered)]
        if not matches:
            raise CallError(
                "unauthorized", "The token is wrong. The server keeps its own in `token` in its data folder."
            )
        return matches[0]


def _digest(token: str) -> bytes:
    """Digests are all one length, so comparing them reveals nothing of a token, not even its length."""
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()
