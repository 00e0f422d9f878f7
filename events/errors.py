"""The errors that reach users."""


class PacelineError(Exception):
    """Something that the user can act on. The message says where, what, and what to do."""


class InputError(PacelineError):
    """Bad input. `path` leads to the offending value, so that a file reader can name its line."""

    def __init__(self, message: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.path = path
