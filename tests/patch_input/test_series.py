"""A patch gives the same change in every form in which it can arrive."""

import email
import email.policy
import gzip
import re
from email.message import EmailMessage

import pytest

from bisectperf.errors import UsageError
from bisectperf.patch_input import applying, series
from bisectperf.system.git.repository import Repository
from tests.support.repos import git

LINES = [f"\tline {number}; /* für = {'long ' * 20}*/" for number in range(40)]


def changed(*numbers):
    return "".join(f"{line}{' new' * numbers.count(number)}\n\n" for number, line in enumerate(LINES))


class Tree:
    """Its branch `fix` has three commits on `base`. The last changes the same line as the first."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "tree"
        git(folder, "init", "-q", "-b", "base", self.path)
        self.commit("first", changed())
        git(self.path, "checkout", "-qb", "fix")
        for number, lines in enumerate([(3,), (3, 30), (3, 30, 3)], 1):
            self.commit(
                f"fix: part {number}\n\nWhy {number} is needed.\nMore.\n\nNot quoted.", changed(*lines)
            )
        self.mails = [
            part.encode()
            for part in re.split(
                r"(?m)^(?=From [0-9a-f]{40} )",
                self.git("format-patch", "--stdout", "--cover-letter", "--thread", "--base=base", "base")
                + "\n",
            )[1:]
        ]
        self.diff = self.git("diff", "base", "fix") + "\n"

    def git(self, *args):
        return git(self.path, *args)

    def commit(self, message, text):
        (self.path / "a.c").write_text(text)
        self.git("add", "-A")
        self.git("commit", "-qm", message)

    def apply(self, given, on="base", name="saved"):
        if isinstance(given, bytes):
            (self.folder / name).write_bytes(given)
            given = name
        repository = Repository(self.path)
        found = series.read(given, self.folder, repository, repository.resolve(on))
        return found, applying.apply(found, repository, repository.resolve(on), on)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return Tree(tmp_path_factory.mktemp("patches"))


@pytest.fixture(scope="module")
def whole(tree):
    return tree.apply("fix")[1].diff


def mail(body, subject="Re: [REGRESSION] slow", **content):
    message = EmailMessage(email.policy.default.clone(max_line_length=78))
    message["From"], message["Subject"] = "Zoë Maintainer <zoe@example.org>", subject
    message["Message-ID"], message["References"] = "<2@example.org>", "<0@example.org> <1@example.org>"
    message.set_content(body, **content)
    return message


def reply(diff):
    return f"On Monday, you wrote:\n> Slow.\n> --- a/x\n> +++ b/x\n\nDoes this help?\n\n{diff}\n\n\nZoë\n"


def attached(diff):
    message = mail("Does this help?\n")
    message.add_alternative(f"<pre>\n{diff.replace('new', '&lt;')}</pre>", subtype="html")
    message.add_attachment(diff.encode(), maintype="application", subtype="octet-stream", filename="a.patch")
    return message.as_bytes()


def flowed(diff):
    stuffed = re.sub(r"(?m)^ ", "  ", re.sub(r"(?m) +$", "", reply(diff)))
    return mail(stuffed, cte="8bit", params={"format": "flowed"}).as_bytes()


FORMS = {
    "plain diff": lambda diff: diff.encode(),
    "without a last newline": lambda diff: diff.removesuffix("\n").encode(),
    "saved on Windows": lambda diff: diff.replace("\n", "\r\n").encode("utf-8-sig"),
    "from PowerShell": lambda diff: diff.replace("\n", "\r\n").encode("utf-16"),
    "after blank lines": lambda diff: f"\n\n{diff}\n\n".encode(),
    "without trailing spaces": lambda diff: diff.replace("\n \n", "\n\n").encode(),
    "from a web page": lambda diff: diff.replace(" ", "\xa0").encode(),
    "from a terminal": lambda diff: re.sub(r"(?m)^.+", "\x1b[32m\\g<0>\x1b[m   ", diff).encode(),
    "from diff -u": lambda diff: diff[diff.index("--- a") :].encode(),
    "in a reply": lambda diff: mail(reply(diff), cte="8bit").as_bytes(),
    "quoted-printable": lambda diff: mail(reply(diff), cte="quoted-printable").as_bytes(),
    "base64": lambda diff: mail(reply(diff), cte="base64").as_bytes(),
    "base64 with CRLF": lambda diff: mail(reply(diff), cte="base64").as_bytes(policy=email.policy.SMTP),
    "attached, beside HTML": attached,
    "flowed": flowed,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_one_diff(tree, whole, form):
    assert tree.apply(FORMS[form](tree.diff))[1].diff == whole


def test_tabs_that_a_terminal_made_spaces_are_mentioned(tree):
    assert "white space is ignored" in tree.apply(tree.diff.expandtabs().encode())[1].notes[0]


def test_what_a_reply_needs(tree):
    details = tree.apply(FORMS["quoted-printable"](tree.diff))[0].mail
    assert details.authors == ("Zoë Maintainer <zoe@example.org>",) and details.quote == ("Does this help?",)
    assert (details.message_id, details.references) == (
        "<2@example.org>",
        ("<0@example.org>", "<1@example.org>"),
    )
    assert tree.apply(tree.mails[1])[0].mail.quote == ("Why 1 is needed.", "More.")


def test_a_series_in_any_order_with_its_cover_letter(tree, whole, tmp_path):
    cover, one, two, three = tree.mails
    for number, data in enumerate((three, cover, two, one)):
        (tmp_path / f"{number}.eml").write_bytes(data)
    (tree.folder / "b4.cover").write_bytes(cover)
    for given, name in [
        (three + cover + one + two + one, "thread.mbox"),
        (gzip.compress(b"".join(tree.mails)), "t.mbox.gz"),
        (one + two + three, "b4.mbx"),
        (str(tmp_path), ""),
    ]:
        found, applied = tree.apply(given, name=name)
        assert applied.diff == whole and len(found.patches) == 3
        assert found.mail.subject.startswith("[PATCH 0/3]") and found.base_commit == tree.git(
            "rev-parse", "base"
        )


def test_of_a_thread_only_the_last_version_counts(tree, whole):
    first = (
        b"From x Mon Sep 17 00:00:00 2001\n" + mail(tree.diff.replace("new", "v1"), "[PATCH] old").as_bytes()
    )
    second = b"".join(tree.mails).replace(b"[PATCH ", b"[PATCH v2 ")
    _, applied = tree.apply(second + first)
    assert applied.diff == whole and "1 left out" in applied.notes[0]


def test_commits_ranges_and_branches(tree, whole):
    assert tree.apply("base..fix")[1].diff == whole
    assert tree.apply("fix~1")[1].diff.count(b" new\n") == 1  # only that commit
    assert tree.apply("fix", on="fix~2")[0].mail.subject == "fix: part 3"


def test_what_the_base_has_already_is_left_out(tree):
    _, applied = tree.apply(b"".join(tree.mails), on="fix~2")
    assert "part 1 already" in applied.notes[0]


@pytest.mark.parametrize(
    ("make", "on", "message"),
    [
        (lambda tree: b"".join(tree.mails), "fix", "is in fix already"),
        (lambda tree: "fix~1", "fix", "is in fix already"),
        (
            lambda tree: tree.diff.replace("line 29;", "other;").encode(),
            "base",
            "hunk 2 of a.c does not match",
        ),
        (lambda tree: tree.diff.replace("a.c", "b.c").encode(), "base", "b.c: does not exist"),
        (lambda tree: tree.diff.replace("long long", "long\nlong", 1).encode(), "base", "corrupt patch"),
        (lambda tree: tree.mails[1] + tree.mails[3], "base", "lacks 2/3"),
        (lambda tree: tree.mails[0], "base", "holds no patch"),
        (lambda tree: re.sub(r"(?m)^", "> ", tree.diff).encode(), "base", "holds no patch"),
        (lambda tree: b"", "base", "holds no patch"),
        (lambda tree: bytes(range(256)), "base", "holds no patch"),
        (lambda tree: b"x" * (17 << 20), "base", "larger than 16 MiB"),
        (lambda tree: b"From x Mon Sep 17 00:00:00 2001\n\n" * 1001, "base", "over 1,000 mails"),
        (lambda tree: "nothing.eml", "base", "neither a file nor a commit"),
        (lambda tree: "fix..base", "base", "is empty"),
    ],
)
def test_refusals_name_their_cause(tree, make, on, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        tree.apply(make(tree), on)
