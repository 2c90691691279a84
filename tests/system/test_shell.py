"""The shell's grammar."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisectperf.system import shell


def shown(text):
    return [
        [
            *(word.value for word in one.words),
            *(f"{to.operator} {to.target.value}" for to in one.redirections),
        ]
        for one in shell.commands(text)
    ]


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("a | b > f c 2>&1 && d <in e &", [["a"], ["b", "c", "> f", "2>& 1"], ["d", "e", "< in"]]),
        (""">'é f' A="x y" 'é'b\\ c "$x\\"" """, [["A=x y", "éb c", '$x"', "> é f"]]),
        ("for i in $(seq 3); do a $i; done > f", [["seq", "3"], ["a", "$i"]]),
        ("for ((i = 0; i < 3; i++)); do a & done", [["a"]]),
        ("f() { a; }; if b; then c; elif ! d; then e; else f; fi", [[name] for name in "abcdef"]),
        ("case $(a) in x|y) b;; *) c\nesac; while d; do (e) done", [[name] for name in "abcde"]),
        ('x=$(a "b c" `d`)', [['x=$(a "b c" `d`)'], ["a", "b c", "`d`"], ["d"]]),
        ("diff <(a) b <<< c &> d <>e >&-", [["diff", "<(a)", "b", "<<< c", "&> d", "<> e", ">& -"], ["a"]]),
        ("cat <<E | a > f\nit's $(b)\nE\nc", [["cat", "<< E"], ["a", "> f"], ["b"], ["c"]]),
        ("export A=1; [ -f 'x' ]", [["export", "A=1"], ["[", "-f", "x", "]"]]),
        ("a | b | c # note\nd\nfor i in 1; do e > f; done", [["a"], ["b"], ["c"], ["d"], ["e", "> f"]]),
        ("a\\\nb ${x}_$y.z \\\n c\n\\d", [["ab", "${x}_$y.z", "c"], ["d"]]),
        (
            "time { a; }; time -p for i in 1; do b; done; time (c); time d",
            [["a"], ["b"], ["c"], ["time", "d"]],
        ),
        ("dd of=$A/$B.x count=1 0 >$C/$D-1.log", [["dd", "of=$A/$B.x", "count=1", "0", "> $C/$D-1.log"]]),
    ],
)
def test_every_simple_command_is_found(text, commands):
    assert shown(text) == commands


def test_the_operators_between_commands():
    found = shell.parse("a && b > f | c; ! d &\n{ e; } 2> g || h\ni")
    assert [one.ending for one in found] == ["&&", "|", ";", "&", "||", "\n", ""]
    assert [one.is_negated for one in found].index(True) == 3 and found[4].kind == "group"


@given(st.lists(st.text("ab '\"$`;|&#()\\<>é\n", max_size=6), max_size=4))
def test_quotes_are_taken_off(words):
    (command,) = shell.commands(shlex.join(["prog", *words]))
    assert command.argv == ["prog", *words]
    assert [shell.unquoted(word.text) for word in command.words[1:]] == words


@given(
    st.lists(st.sampled_from([*"a \n'\"$`;|&#(){}\\<>-=\0\ud800", "if ", "do ", "time ", "<<"]), max_size=20)
)
def test_any_text_is_read(pieces):
    text = "".join(pieces)
    for word in (word for command in shell.commands(text) for word in command.words):
        assert text[word.start : word.end] == word.text


@pytest.mark.parametrize(
    "text", ["$(" * 5000 + "a" + ")" * 5000, "a|" * 15000, "a && " * 6000 + "b"], ids=len
)
def test_depth_and_length_do_no_harm(text):
    assert shell.commands(text)


@pytest.mark.parametrize(
    ("text", "mark"), [("a 'b", "'"), ('a "b', '"'), ("a $(b", "("), ("a `b", "`"), ("a '('", "")]
)
def test_what_is_never_closed(text, mark):
    assert shell.unclosed(text) == mark
