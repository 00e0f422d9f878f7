from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def own_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    monkeypatch.setenv("PACELINE_DATA", str(tmp_path / "no-data"))
    for name in ("PACELINE_URL", "PACELINE_TOKEN", "PACELINE_BROKER", "PACELINE_CELL"):
        monkeypatch.delenv(name, raising=False)
