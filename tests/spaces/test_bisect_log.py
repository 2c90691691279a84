"""Reading `git bisect log` in the shapes in which it arrives, and writing it."""

import quopri
import textwrap
import time
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisectperf.errors import UsageError
from bisectperf.journal import Trail
from bisectperf.model import Commit, Invocation, Mark, Start
from bisectperf.report.formats import bisect_log
from bisectperf.spaces.bisect_log import import_log, parse
from bisectperf.system import text_files
from bisectperf.system.git.repository import Repository
from tests.support.repos import line, make_repository

A, B, C = "a" * 40, "b" * 40, "c" * 40


def said(text):
    return [verdict[:2] for verdict in parse(text, "log").verdicts]


@pytest.mark.parametrize(
    "text",
    [
        f"git bisect start\n# status: waiting for both\n"
        f"# bad: [{B}] b\ngit bisect bad {B}\ngit bisect good {A}\ngit bisect skip {C}",
        f"# bad: [{B}] b\n# good: [{A}] a\ngit bisect start 'HEAD' 'v1'\n"
        f"# skip: [{C}] c\ngit bisect skip {C}",
        f"# bad: [{B}] b\n# good: [{A}] a\n# skip: [{C}] c\ngit bisect skip {C}",
        f"git bisect start {B} {A}\ngit bisect skip {C}\n# first 'bad' commit: [{B}] b",
        f"git bisect start {B} {A}\n# good: [{C}] c\n# git bisect good {C}\ngit bisect skip {C}",
        f"git bisect points at you:\n$ git bisect start {B} {A}\ngit bisect skip\n{C}\ngit bisect is slow.",
        f"> git bisect start {B} {A}\n\ngit bisect start {B} {A}\ngit bisect skip {C}",
        f"git bisect start {B} {A} git bisect\nskip {C}",
        f"git bisect start {B}\n{A}\n# skip: [{C}] undo git bisect good {A} git bisect skip {C} Thanks, Ann",
        f"git bisect start {B} {A}\ngit bisect skip {C}\nBy mistake I also ran git bisect good {C}",
        f"git bisect start\nbad: [{B}] b git bisect bad {B}\ngood: [{A}] a git bisect good {A}\n"
        f"skip: [{C}] c git bisect skip {C}",
        f"ann@pc:~/linux$ git bisect start {B} {A}\nBisecting: 3 revisions left to test after this\n"
        f"[{C}] c\nann@pc:~/linux$ git bisect skip\nBisecting: 2 revisions left\n[{'d' * 40}] d\n"
        "$ git checkout v1\n$ git bisect good",
    ],
)
def test_shapes(text):
    assert said(text) == [("bad", B), ("good", A), ("skip", C)]


@pytest.mark.parametrize(
    "start",
    [
        "'--term-old=fast' '--term-new=slow' 'v2' 'v1' '--' 'drivers/md'",
        "'--term-old' 'fast' '--term-new' 'slow' '--no-checkout' 'v2' 'v1' 'drivers/md'",
        "--term-good=fast --term-bad slow v2 v1 -- drivers/md",
    ],
)
def test_start_lines(start):
    log = parse(f"# slow: [{B}] b\n# fast: [{A}] a\ngit bisect start {start}\n", "log")
    assert (log.term_old, log.term_new, log.paths) == ("fast", "slow", ("drivers/md",))
    assert [verdict[:2] for verdict in log.verdicts] == [("slow", B), ("fast", A)]


@pytest.mark.parametrize(
    "advice",
    [
        "git bisect start\ngit bisect bad\ngit bisect good v6.1",
        "git bisect start v6.2 v6.1 -- drivers/md",
        "git bisect start -- drivers/md\ngit bisect good <commit>",
        f"git bisect start\ngit bisect bad {'d' * 12}\ngit bisect good {'e' * 12}",
    ],
)
def test_advice_beside_the_log_is_left_out(advice):
    log = f"git bisect start\n# bad: [{B}] b\ngit bisect bad {B}\n# good: [{A}] a\ngit bisect good {A}\n"
    quoted = f"Bob wrote:\n{textwrap.indent(advice, '>   ')}\n\n"
    for text in (quoted + log, log + quoted):
        assert said(text) == [("bad", B), ("good", A)]
        assert not parse(text, "log").paths


@pytest.mark.parametrize("quote", ["", "> "])
def test_a_long_start_line_in_quoted_printable(quote):
    goods = [f"{number:040x}" for number in range(1, 200)]
    log = f"# bad: [{B}] b\n" + "".join(f"# good: [{one}] a\n" for one in goods)
    log += f"git bisect start '{B}' " + " ".join(f"'{one}'" for one in goods) + " '--' 'mm'\n"
    text = textwrap.indent(quopri.encodestring(log.encode()).decode(), quote)
    assert said(text) == [("bad", B), *(("good", one) for one in goods)]
    assert parse(text, "log").paths == ("mm",)


def test_a_long_log_is_read_or_refused_quickly(tmp_path):
    ids = make_repository(tmp_path / "tree", line(300), lambda number: {"file": str(number)})
    log, began = tmp_path / "log", time.monotonic()
    skips = "".join(f"git bisect skip {ids[number]}\n" for number in range(2, 300))
    log.write_text(f"git bisect start {ids[300]} {ids[0]} {ids[1]}\n{skips * 57}")
    marks = import_log(Repository(tmp_path / "tree"), log).marks(set())
    assert marks == [
        Mark((ids[1],), "old", "import"),
        *(Mark((ids[n],), "skip", "import") for n in range(2, 300)),
    ]
    log.write_text("".join(f"git bisect skip {number:040x}\n" for number in range(17_000)))
    with pytest.raises(UsageError, match="names 17000 commits, and the limit"):
        import_log(Repository(tmp_path / "tree"), log)
    with pytest.raises(UsageError, match="start line passes its limit"):
        parse("git bisect start" + " a" * 500_000, "log")
    assert time.monotonic() - began < 20


def test_two_different_logs_are_refused():
    with pytest.raises(UsageError, match="different bisections, at lines 1 and 2"):
        parse(f"git bisect start {B} {A}\ngit bisect start {C} {A}", "log")


def test_without_a_start_line_the_history_orders_the_terms(tmp_path):
    ids = make_repository(tmp_path / "tree", line(3), lambda number: {"file": str(number)})
    log = tmp_path / "log"
    log.write_text(f"git bisect fixed {ids[3]}\ngit bisect broken {ids[0]}\ngit bisect fixed {ids[2]}")
    taken = import_log(Repository(tmp_path / "tree"), log)
    assert (taken.term_old, taken.term_new, taken.old, taken.new) == ("broken", "fixed", ids[0], ids[3])
    for text, message in (
        (f"git bisect start HEAD {ids[0]}", "log:1: .*what HEAD was"),
        (f"\ngit bisect bad {A}", "log:2: .*no commit"),
    ):
        log.write_text(text)
        with pytest.raises(UsageError, match=message):
            import_log(Repository(tmp_path / "tree"), log)


def wrapped(text):
    return "\n".join(
        textwrap.fill(row, 72, break_long_words=False, break_on_hyphens=False) for row in text.splitlines()
    )


def mailed(text, encoding):
    mail = EmailMessage()
    mail.set_content(text, cte=encoding)
    mail.add_alternative(f"<p>{text.replace(chr(10), '<br>')}</p>", subtype="html")
    return mail.as_bytes()


MANGLINGS = {
    "reflowed": lambda text: textwrap.indent(wrapped(" ".join(text.split("\n"))), "> ").encode(),
    "wrapped, with blank lines": lambda text: wrapped(text).replace("\n", "\n\n").encode(),
    "a mail in base64": lambda text: mailed(text, "base64"),
    "a mail in quoted-printable": lambda text: mailed(text, "quoted-printable"),
    "as it is": lambda text: text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "quoted twice": lambda text: textwrap.indent(text, "> > ").encode(),
    "indented among prose": lambda text: (
        f"Hi,\n\ngit bisect says:\n{textwrap.indent(text, '    ')}\nThanks".encode()
    ),
    "wrapped": lambda text: wrapped(text).encode(),
    "quoted-printable": lambda text: quopri.encodestring(text.encode()),
    "quoted, then quoted-printable": lambda text: quopri.encodestring(textwrap.indent(text, ">> ").encode()),
}
commit_ids = st.binary(min_size=20, max_size=20).map(bytes.hex)
subjects = st.text("abé :='\"[]#/-", max_size=120).map(lambda text: text.rstrip("# "))


@given(
    st.lists(
        st.tuples(commit_ids, st.sampled_from(["old", "new", "skip"]), subjects),
        min_size=2,
        max_size=8,
        unique_by=lambda row: row[0],
    ),
    st.sampled_from(
        [
            ("good", "bad"),
            ("broken", "fixed"),
            ("it's-ok", "slow!"),
            ("a-rather-long-term", "another-long-term"),
        ]
    ),
    st.sampled_from([(), ("drivers/md", "a b")]),
    st.booleans(),
    st.sampled_from(sorted(MANGLINGS)),
)
def test_round_trip(rows, terms, paths, first_parent, mangling):
    (old, *_), (new, *_), *marked = rows
    trail = Trail()
    trail.add(Start("id", "tree", old, new, "old", "new", 9, "iops", "higher", "", first_parent, paths))
    trail.add(Invocation(0, "", "", (), "", {}, {}, *terms))
    for commit, _, subject in rows:
        trail.add(Commit(commit, subject))
    for commit, word, _ in marked:
        trail.add(Mark((commit,), word))
    log = parse(text_files.decode(MANGLINGS[mangling](bisect_log.render(trail))), "log")
    words = {"old": terms[0], "new": terms[1], "skip": "skip"}
    expected = [(terms[1], new), (terms[0], old), *((words[word], commit) for commit, word, _ in marked)]
    assert [verdict[:2] for verdict in log.verdicts] == expected
    assert (log.term_old or "good", log.term_new or "bad", log.paths, log.first_parent) == (
        *terms,
        paths,
        first_parent,
    )


pieces = st.sampled_from(
    ["git bisect ", "start ", "good ", "# bad: ", f"[{A}]", B, "'", "--term-old", "=", "\n", "> ", " -- "]
)


@given(st.lists(pieces | st.text(max_size=3), max_size=25).map("".join))
def test_any_text_gives_a_log_or_a_clear_error(text):
    try:
        assert parse(text, "the log").verdicts
    except UsageError as error:
        assert str(error).startswith("the log")
