"""What mail adds is taken off, and what only looks like it stays."""

import quopri
import textwrap

import pytest

from bisectperf.system.text_files import numbered_lines, unquoted

JOB = f"[a]\niodepth=32\nruntime=20\nbs=64k\ndescription={'é ' * 50}end\n{'=' * 75}\nsize=20"


@pytest.mark.parametrize("quote", ["", "> ", ">> ", " > > ", "&gt; "])
def test_quoted_and_encoded_in_either_order(quote):
    def encoded(text):
        return quopri.encodestring(text.encode()).decode()

    quoted = textwrap.indent(JOB, quote)
    for text in (quoted, encoded(quoted), textwrap.indent(encoded(JOB), quote)):
        assert unquoted(text) == JOB


def test_a_line_keeps_the_number_that_it_has_in_the_file():
    assert numbered_lines("a=3D=\nb\n> c\xa0d") == [(1, "a=b"), (3, "c d")]
