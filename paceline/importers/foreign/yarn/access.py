"""Queue ACLs. In YARN they add up from the root, while here the nearest list of submitters holds."""

from typing import NamedTuple

from paceline.events.fields import FieldError, quote, text
from paceline.events.principals import EVERYONE, listed_principal
from paceline.importers.foreign.keys import Key
from paceline.importers.foreign.result import Manifest, stated


def _users(acl: Key | None) -> list[str]:
    """An ACL is users, a space, and groups."""
    if not acl:
        return []
    written = acl.read(text, "")
    if written.strip() == EVERYONE:
        return [EVERYONE]
    users, _, groups = (written.strip() if "\n" in written else written).partition(" ")
    if groups.strip():
        acl.note(f"names the groups {quote(groups.strip())}, which are not carried over: list their members.")
    found = []
    for user in filter(None, users.split(",")):
        try:
            found.append(listed_principal(user))
        except FieldError:
            acl.note(f"names {quote(user)}, which is not carried over: no principal can have that name.")
    return list(dict.fromkeys(found))


def _managers(acl: Key | None) -> list[str]:
    users = _users(acl)
    if acl and EVERYONE in users:
        acl.drop("as managers, all users could change the pools and each other's jobs")
        return []
    if acl and users:
        acl.note("becomes `managers`, who may also change the pools below.")
    return users


class Access(NamedTuple):
    """What a queue inherits. `root_managers` have no pool of their own, so each top pool lists them."""

    submitters: tuple[str, ...]
    root_managers: tuple[str, ...] = ()

    @classmethod
    def of_root(cls, submit: Key | None, administer: Key | None) -> "Access":
        return cls(tuple(_users(submit)) if submit else (EVERYONE,), tuple(_managers(administer)))

    def below(self, submit: Key | None, administer: Key | None, is_top: bool) -> tuple["Access", Manifest]:
        """A child's access, and the keys of its pool."""
        keys = stated(managers=list(dict.fromkeys((*self.root_managers, *_managers(administer)))))
        if EVERYONE in self.submitters:
            if submit and submit.read(text, "").strip() != EVERYONE:
                submit.drop("it has no effect in YARN either, since a queue above it is open to all")
            return Access(self.submitters), keys
        submitters = tuple(dict.fromkeys((*self.submitters, *_users(submit))))
        if EVERYONE in submitters:
            submitters = (EVERYONE,)
        if is_top or submitters != self.submitters:
            keys["submitters"] = list(submitters)
        return Access(submitters), keys
