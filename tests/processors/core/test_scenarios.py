from pathlib import Path

import pytest
import yaml

from tests.support.expectations import check

FILES = sorted((Path(__file__).parent / "scenarios").glob("*.yaml"))
SCENARIOS = [scenario for file in FILES for scenario in yaml.safe_load_all(file.read_text())]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["about"])
def test_scenario(scenario):
    check(scenario)


def test_a_wrong_expectation_is_caught():
    with pytest.raises(AssertionError):
        check(SCENARIOS[0] | {"expect": [{"at": 0, "running": {"a": 3}}]})
