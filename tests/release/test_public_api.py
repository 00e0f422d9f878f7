"""`public-api.txt` is the promise to users' programs."""

from tests.release.surface import documented, listed, surface


def test_nothing_that_was_promised_has_gone_or_changed():
    assert sorted(listed() - surface()) == []


def test_what_the_docs_show_is_promised():
    assert sorted(documented() - listed()) == [], "if these are meant to stay for ever: python -m tests.release.surface"
