"""Nothing that the manual has shown may go. Lines are added to interface.txt, and never taken out."""

from tests.released import interface


def test_all_that_was_released_is_still_there():
    assert sorted(set(interface.PINNED.read_text().splitlines()) - interface.facts()) == []
