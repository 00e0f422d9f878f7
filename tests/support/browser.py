"""The system's Chromium, driven by Playwright."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

from tests.support.missing import fail_in_ci_else_skip

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


def required_program(*names: str) -> str:
    """The path of the first of these that is installed. With none, a test is skipped; in CI it fails."""
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        fail_in_ci_else_skip(f"{names[0]} is not on the PATH")
    return str(found)


@contextmanager
def chromium() -> Iterator[Browser]:
    program = required_program("chromium", "chromium-browser", "google-chrome")
    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in _QUIET)]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as browser:
        yield browser
