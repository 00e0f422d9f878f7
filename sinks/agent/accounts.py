"""The user that a principal's tasks run as: an account that the operator names, or else a uid that no account has."""

import contextlib
import grp
import hashlib
import os
import pwd
import re
from pathlib import Path
from typing import NamedTuple

from paceline.events.errors import InputError, PacelineError
from paceline.sinks.supervisor.records import User

UIDS = "uids"
# No distribution gives out the first range, and /etc/subuid ends below it. A container may have only the second.
UID_RANGES = (range(0x7000_0000, 0x7FFE_0000), range(60_578, 61_184))


class Account(NamedTuple):
    """An account with no `home` is not in the machine's user database, and each of its runs gets a new home."""

    user: User
    name: str
    home: str = ""

    @property
    def variables(self) -> dict[str, str]:
        return {"HOME": self.home, "USER": self.name, "LOGNAME": self.name}


def find_account(name: str, flag: str) -> Account:
    """By name or number."""
    try:
        entry = pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, OverflowError):
        raise InputError(f"{flag} is {name}, but this machine has no such user.") from None
    if entry.pw_uid == 0:
        raise InputError(f"{flag} is {name}, which is root. Name an unprivileged user, or leave the flag out.")
    if os.geteuid() != 0:
        raise InputError(f"{flag} is {name}, but only an agent that runs as root can start tasks as another user.")
    user = User(uid=entry.pw_uid, gid=entry.pw_gid, groups=os.getgrouplist(entry.pw_name, entry.pw_gid))
    return Account(user, entry.pw_name, entry.pw_dir)


def spare_uids() -> range | None:
    """A range of unused uids that this process can switch to."""
    if os.geteuid() != 0:
        return None
    return next((uids for uids in UID_RANGES if _is_mapped(uids, "uid_map") and _is_mapped(uids, "gid_map")), None)


def _is_mapped(ids: range, file: str) -> bool:
    rows = (map(int, line.split()) for line in Path("/proc/self", file).read_text().splitlines())
    return any(first <= ids.start and ids.stop <= first + count for first, _, count in rows)


class Accounts:
    """A uid comes from a hash of the name, so that a principal has the same one on every node and shared file system.

    A link from the uid to the name records the choice. A principal whose uid is taken gets the next one.
    """

    def __init__(self, agent_folder: Path, uids: range, named: dict[str, str]) -> None:
        self._links, self._uids = agent_folder / UIDS, uids
        self._known = {principal: find_account(name, f"--account {principal}") for principal, name in named.items()}

    def of(self, principal: str) -> Account:
        if principal not in self._known:
            uid, name = self._claim(principal), "paceline-" + re.sub(r"[^\w.-]", "-", principal, flags=re.ASCII)
            self._known[principal] = Account(User(uid=uid, gid=uid, groups=[]), name)
        return self._known[principal]

    def _claim(self, principal: str) -> int:
        self._links.mkdir(mode=0o700, exist_ok=True)
        first = int.from_bytes(hashlib.sha256(principal.encode()).digest())
        for step in range(len(self._uids)):
            uid = self._uids[(first + step) % len(self._uids)]
            link = self._links / str(uid)
            if not _is_somebodys(uid):
                with contextlib.suppress(FileExistsError):
                    link.symlink_to(principal)
                if str(link.readlink()) == principal:
                    return uid
        raise PacelineError(f"the node has no uid left for {principal}; give its agent --account {principal}=USER")


def _is_somebodys(number: int) -> bool:
    for find in (pwd.getpwuid, grp.getgrgid):
        with contextlib.suppress(KeyError):
            return bool(find(number))
    return False
