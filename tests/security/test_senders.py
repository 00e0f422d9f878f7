"""Whom the leader takes a record to be from."""

import pytest

from paceline.events.bus.base import PRINCIPAL_HEADER, ROLE_HEADER, Headers, Record, vouching_for
from paceline.events.bus.topics import Topics
from paceline.events.principals import ADMIN
from paceline.processors.leader.intake import to_input

AS_ADMIN = vouching_for(ADMIN)


@pytest.mark.parametrize(
    ("topic", "headers", "has_logins", "principal", "role"),
    [
        ("requests", AS_ADMIN, False, "topic:paceline.requests", "open"),
        ("requests", AS_ADMIN, True, "topic:paceline.requests", "user"),
        ("requests.ann", AS_ADMIN, False, "ann", "user"),
        ("requests.admin", AS_ADMIN, True, "topic:paceline.requests.admin", "user"),
        ("api-requests", AS_ADMIN, True, "admin", "admin"),
        ("api-requests", ((PRINCIPAL_HEADER, b"ann"),), True, "ann", "user"),
        ("api-requests", ((PRINCIPAL_HEADER, b"ann"), (ROLE_HEADER, b"open")), True, "ann", "auditor"),
    ],
)
def test_the_topic_vouches(topic: str, headers: Headers, has_logins: bool, principal: str, role: str) -> None:
    found = to_input(Record(f"paceline.{topic}", 0, 0, b'{"cancel": "j"}', headers=headers), Topics(), "", has_logins)
    assert (found.principal, found.role) == (principal, role)
