"""Keeps a label's values bounded, whatever users call their pools and resources."""

OTHER = "other"
MOST_POOLS = 200
MOST_RESOURCES = 12


class Bounded:
    """The first values up to a limit keep their names, for the life of the process. All later ones are `other`."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._named: set[str] = set()

    def __call__(self, value: str) -> str:
        if len(self._named) < self._most:
            self._named.add(value)
        return value if value in self._named else OTHER
