"""A patch gives the same change in every form in which it can arrive."""

import email
import email.policy
import gzip
import re
from email.message import EmailMessage

import b4
import pytest

from bisectperf.errors import UsageError
from bisectperf.patch_input import series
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
        return found, series.apply(found, repository, repository.resolve(on), on)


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


def sent(subject, body, id, to="", by="a", day=1):
    """A mail of an mbox. `to` is the id of the one that it answers."""
    head = f"From: <{by}@example.org>\nSubject: {subject}\nDate: {day} Jan 2024 10:00:00 +0000\n"
    ids = f"Message-ID: <{id}@x>\n" * bool(id) + f"In-Reply-To: <{to}@x>\n" * bool(to)
    return f"From x Mon Sep 17 00:00:00 2001\n{head}{ids}\nWhy.\n---\n{body}\n".encode()


def adding(name):
    return f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+text\n"


def patch_mail(tags, id, **more):
    """It adds a file that has its id for a name. Its title is that id without the version's digit."""
    return sent(f"{tags} {id.rstrip('0123456789')}", "" if " 0/" in tags else adding(id), id, **more)


def added(applied):
    return " ".join(re.findall(r"(?m)^\+\+\+ b/(.*)", applied.diff.decode()))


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
    first = sent("[PATCH for v6.12] old", tree.diff.replace("new", "v1"), "old", by="test")
    second = b"".join(tree.mails).replace(b"[PATCH ", b"[PATCH v2 ")
    _, applied = tree.apply(second + first)
    assert applied.diff == whole and "1 left out" in applied.notes[0]


V1 = patch_mail("[PATCH 0/2]", "cover") + b"".join(
    patch_mail(f"[PATCH {number}/2]", id, to="cover") for number, id in enumerate("ab", 1)
)
THREADS = {  # the mails, the patches that are taken, and the mail that gets the reply
    "one patch resent": (V1 + patch_mail("[PATCH v2 2/2]", "b2", to="b"), "a b2", "b2"),
    "resent in answer to a review, and the other one later": (
        V1
        + sent("Re: [PATCH 2/2] b", "", "review", to="b", by="reviewer")
        + patch_mail("[PATCH v2 2/2]", "b2", to="review")
        + patch_mail("[PATCHv3 1/2]", "a3", to="a"),
        "a3 b2",
        "a3",
    ),
    "resent without a version": (V1 + patch_mail("[PATCH RESEND 2/2]", "b2", to="b"), "a b2", "b2"),
    "a later mail of the same patch": (
        patch_mail("[PATCH]", "a2", day=2) + patch_mail("[RFC PATCH]", "a"),
        "a2",
        "a2",
    ),
    "a later version with an earlier date": (
        patch_mail("[PATCH]", "a", day=9) + patch_mail("[PATCH v2]", "a2"),
        "a2",
        "a2",
    ),
    "for two stable kernels": (
        patch_mail("[PATCH 5.10/5.15 1/2]", "a") + patch_mail("[PATCH 5.10/5.15 2/2]", "b", to="a"),
        "a b",
        "a",
    ),
    "with a robot's notice": (V1 + patch_mail("[tip: sched/core]", "tip", to="a", by="bot"), "a b", "cover"),
    "with a marked reply": (
        V1 + patch_mail("[EXTERNAL] Re: [PATCH]", "idea", to="a", by="b"),
        "a b",
        "cover",
    ),
    "beside another cover letter": (patch_mail("[PATCH 0/2]", "other", by="b") + V1, "a b", "cover"),
    "that answer each other": (
        patch_mail("[PATCH 1/2]", "a", to="b") + patch_mail("[PATCH 2/2]", "b", to="a"),
        "a b",
        "a",
    ),
    "never sent": (
        sent("[PATCH 1/2] a", adding("a"), "") + sent("[PATCH 2/2] b", adding("b"), "", by="b"),
        "a b",
        "",
    ),
}


@pytest.mark.parametrize("name", THREADS)
def test_what_is_taken_from_a_thread_and_where_the_reply_goes(tree, name, monkeypatch):
    for way_out in ("_run_command", "get_pi_search_results", "get_cache_dir", "get_data_dir"):
        monkeypatch.delattr(b4, way_out)
    mails, taken, answered = THREADS[name]
    found, applied = tree.apply(mails)
    assert (added(applied), found.mail.message_id) == (taken, answered and f"<{answered}@x>")
    assert not found.is_users_own


@pytest.mark.parametrize(
    ("mails", "message"),
    [
        (patch_mail("[PATCH]", "a") + patch_mail("[PATCH]", "b", by="b"), "not one series"),
        (patch_mail("[PATCH]", "a") + patch_mail("[PATCH]", "b", day=2), "not one series"),
        (patch_mail("[PATCH]", "a") + patch_mail("[PATCH v2]", "b", by="b"), "not one series"),
        (patch_mail("[PATCH 5.10]", "a") + patch_mail("[PATCH 6.1]", "a2"), "not one series"),
        (patch_mail("[PATCH 1/2]", "a", to="x") + patch_mail("[PATCH 2/2]", "b", to="y"), "not one series"),
        (patch_mail("[PATCH 1/2]", "a") + patch_mail("[PATCH 2/2]", "b", by="b"), "not one series"),
        (patch_mail("[PATCH 1/3]", "a") + patch_mail("[PATCH 2/2]", "b"), "not one series"),
        (patch_mail("[PATCH]", "a") + patch_mail("Re: [REGRESSION]", "b", to="x"), "not one series"),
        (patch_mail("Re: slow", "a") + patch_mail("Re: slow", "b"), "not one series"),
        (sent("[PATCH] a", adding("a"), "") + sent("", adding("b"), ""), "not one series"),
        (V1 + patch_mail("[PATCH]", "c", to="b"), "not one series"),
        (V1 + patch_mail("[PATCH v2 2/2]", "b2", to="cover"), "v2 in saved lacks 1/2"),
        (V1 + patch_mail("[PATCH v2 2/2]", "b2"), "v2 in saved lacks 1/2"),
        (V1 + patch_mail("[PATCH v2]", "b2", to="b"), "may replace one patch of a series"),
        (patch_mail("[PATCH 0/2]", "cover") + patch_mail("[PATCH 1/2]", "a", to="cover"), "lacks 2/2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mails_that_are_no_whole_series_are_refused(tree, mails, message):
    with pytest.raises(UsageError, match=message):
        tree.apply(mails)


def test_a_quilt_series_says_what_is_applied_and_how(tree, whole, tmp_path):
    (tmp_path / "fixes").mkdir()
    files = {
        "z.patch": tree.mails[1].decode(),
        "fixes/undo#1.diff": tree.git("diff", "fix~1", "fix~2"),
        "a.patch": tree.git("diff", "--no-prefix", "fix~1", "fix"),
        "off.patch": adding("off"),
        "series": "# Ours\r\nz.patch\n\n#off.patch\n fixes/undo#1.diff -R # why\na.patch\t-p0",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    for given in (tmp_path, tmp_path / "series"):
        found, applied = tree.apply(str(given))
        assert applied.diff == whole and found.is_users_own and not found.mail.subject
    for line, message in (
        ("gone.patch", "gone.patch: No such file"),
        ("a.patch -x", "line 1"),
        ("#", "no patch"),
    ):
        (tmp_path / "series").write_text(line)
        with pytest.raises(UsageError, match=message):
            tree.apply(str(tmp_path))


def test_commits_ranges_and_branches(tree, whole):
    assert tree.apply("base..fix")[1].diff == whole
    assert tree.apply("fix~1")[1].diff.count(b" new\n") == 1  # only that commit
    assert tree.apply("fix", on="fix~2")[0].mail.subject == "fix: part 3"


def test_the_checked_out_branch_is_refused_while_it_has_uncommitted_changes(tmp_path):
    tree = Tree(tmp_path)
    (tree.path / "a.c").write_text("a better fix")
    for name in ("fix", "HEAD", "base..fix", "base.."):
        with pytest.raises(UsageError, match=r"uncommitted changes, such as in a\.c"):
            tree.apply(name)
    assert tree.apply("fix~1")[1].diff and tree.apply(f"base..{tree.git('rev-parse', 'fix')}")[1].diff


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
