import pytest

from tests.support.oversized import CASES, refuse


@pytest.mark.parametrize("name", CASES)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory(tmp_path, name):
    message = refuse(CASES[name], tmp_path).message
    assert CASES[name].refusal in message
    assert len(message) < 1000
    assert "Traceback" not in message
