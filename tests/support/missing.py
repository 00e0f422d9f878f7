"""What a test does without a real part that it needs."""

import os
from typing import NoReturn


def fail_in_ci_else_skip(reason: str) -> NoReturn:
    import pytest  # benchmarks use the modules that import this one

    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
