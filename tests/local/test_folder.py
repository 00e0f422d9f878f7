import os
import stat
from pathlib import Path

import pytest

from paceline.events.errors import InputError, PacelineError
from paceline.local.folder import DataFolder


def test_a_second_server_is_refused_and_disturbs_nothing(tmp_path: Path) -> None:
    folder = DataFolder(tmp_path / "data")
    with folder.claim():
        folder.publish_url("http://127.0.0.1:7420")
        with pytest.raises(PacelineError, match=rf"in use.*process {os.getpid()}"), DataFolder(folder.path).claim():
            pass
        assert folder.read_url() == "http://127.0.0.1:7420"
    with pytest.raises(PacelineError, match="No server is running"):
        folder.read_url()


def test_the_token_is_private_and_lasts_until_another_is_given(tmp_path: Path) -> None:
    folder = DataFolder(tmp_path)
    with folder.claim():
        token = folder.admin_token()
    (tmp_path / "token").chmod(0o644)
    with folder.claim():
        assert folder.admin_token() == token == folder.read_token()
        assert stat.S_IMODE((tmp_path / "token").stat().st_mode) == 0o600
        assert folder.admin_token("given") == "given" == folder.read_token()


def test_a_folder_of_another_format_is_refused(tmp_path: Path) -> None:
    (tmp_path / "format").write_text("2\n")
    with pytest.raises(PacelineError, match="says format '2'"), DataFolder(tmp_path).claim():
        pass


def test_a_file_cannot_be_the_folder(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be the data folder"), DataFolder(tmp_path / "file").claim():
        pass


def test_reading_a_journal_says_what_is_missing(tmp_path: Path) -> None:
    folder = DataFolder(tmp_path)
    with pytest.raises(InputError, match="not a Paceline data folder"):
        folder.check_has_journal()
    with folder.claim(), pytest.raises(InputError, match="give --broker"):
        folder.check_has_journal()
