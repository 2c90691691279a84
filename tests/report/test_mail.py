"""The mail, as git and a mail program read it. Nothing is sent."""

import email
import email.policy
import re
from dataclasses import replace

import pytest

from bisectperf import model
from bisectperf.report.formats.mail_message import DEMO_AUTHOR
from tests.support.journals import Story
from tests.support.repos import git, line

NASTY = "dm: x\r\nBcc: a@example.net =?utf-8?q?=0ACc:_b@example.net?= \x1b[31m \udcff"


def parsed(story):
    return email.message_from_bytes(story("email").encode(), policy=email.policy.default)


def specs(header):
    return [address.addr_spec for address in header.addresses]


def dry_run(story):
    """Those whom git would send it to."""
    folder = story.trail.folder
    (folder / "report.eml").write_text(story("email"))
    git(folder, "init", "-q")
    flags = ("--dry-run", "--confirm=never", "--from=Test <test@example.org>", "--smtp-server=/bin/false")
    said = git(folder, "send-email", *flags, "report.eml", stdin="")
    assert "Dry-OK" in said
    return set(re.search(r"^Sendmail: /bin/false -i (.*)", said, re.MULTILINE)[1].split())


def test_a_regression(tmp_path):
    story = Story(tmp_path, subject="dm: " + "a long subject " * 6 + "{number}").bisect()
    message, culprit = parsed(story), story.ids[4]
    cited = f'{culprit[:12]} ("{story.trail.commits[culprit].subject}")'
    assert message["Subject"] == f"[REGRESSION] fio read.iops falls by 25.0% with {cited}"
    assert str(message["To"]) == "Zoë Author <author@example.org>"
    copies = ["review@example.org", "maintainer@example.org", "list@example.org"]
    assert specs(message["Cc"]) == [*copies, "regressions@lists.linux.dev"]
    body = message.get_content()
    assert f"\n\n#regzbot introduced: {culprit}\n\n" in body and f"\nFixes: {cited}\n" in body
    assert f"\n# first bad commit: [{culprit}] {story.trail.commits[culprit].subject}\n" in body
    assert "the ends" not in story.flowing("email").lower()
    assert "the .config, the dmesg and the raw outputs" in story.flowing("email")
    assert dry_run(story) == {"author@example.org", *specs(message["Cc"])}


def test_advice_is_for_the_user_and_stays_out_of_the_mail(tmp_path):
    story = Story(tmp_path).bisect()
    story.summarise("found", culprits=story.trail.summary.culprits, notes=("Half is unexplained.\nResume.",))
    assert "Half is unexplained." in story("email") and "Resume." not in story("email")
    assert all("Half is unexplained. Resume." in story(name) for name in ("text", "markdown", "json"))


def test_a_move_to_zero_is_given_in_values(tmp_path):
    story = Story(tmp_path)
    for number, speed in {0: 1, 3: 1, 4: 0, 7: 0}.items():
        story.measure(number, speed=speed)
    story.conclude()
    assert re.search(r"read.iops falls from [\d,]+ IOPS to 0 IOPS with", parsed(story)["Subject"])
    assert "IOPS to 0 IOPS. I bisected that to:" in story.flowing("email")


def test_an_author_without_a_real_address_is_left_out(tmp_path):
    story = Story(tmp_path).bisect()
    known = story.trail.commits[story.ids[4]]
    story.add(model.Commit(known.id, known.subject, known.parents, "root <root@localhost>"))
    assert dry_run(story) == {"MAINTAINER@example.org", "list@example.org", "regressions@lists.linux.dev"}


def test_a_fix_is_a_backport_request(tmp_path):
    story = Story(tmp_path, factor=5).bisect()
    story.add(model.CulpritInfo(story.ids[4], release="v4.12-rc2", follow_ups={story.ids[6]: "dm: mend it"}))
    message, text = parsed(story), story.flowing("email")
    assert message["Subject"] == f'Backport request: {story.ids[4][:12]} ("dm: change 4")'
    assert specs(message["To"]) == ["stable@vger.kernel.org"]
    assert "first release v4.12-rc2" in text and "dm: mend it" in text and "dm: an earlier change" in text
    assert (
        "It is for 4.11.y, since v4.11 has the problem, and for any later stable series before 4.12." in text
    )
    assert "regzbot" not in text and "regressions@" not in text and "\nFixes:" not in story("email")
    assert "stable@vger.kernel.org" in dry_run(story)


def test_without_a_culprit_regzbot_gets_the_range(tmp_path):
    story = Story(tmp_path)
    story.measure(0)
    story.measure(7)
    story.summarise("inconclusive", candidates=tuple(model.Candidate(one, 0.5) for one in story.ids[3:5]))
    body = parsed(story).get_content()
    assert f"#regzbot introduced: {story.ids[0][:12]}..{story.ids[7][:12]}\n" in body
    assert "These commits remain" in body and "Fixes:" not in body
    assert dry_run(story) == {"regressions@lists.linux.dev"}


def test_the_demos_mail_goes_to_nobody(tmp_path):
    story = Story(tmp_path).bisect()
    story.add(replace(story.trail.commits[story.ids[7]], author=DEMO_AUTHOR))
    assert dry_run(story) == {"demo@example.invalid"}


@pytest.mark.parametrize("factor", [0.5, 2])
def test_only_a_mail_about_linux_goes_to_its_lists(project, factor):
    made = project(parents=line(2), culprit=1, factor=factor)
    made.assert_found(made.run())
    text = made("report", "--format", "email").out
    assert "To: " in text and not re.search(r"kernel\.org|linux\.dev|stable kernels", text)
    (made.tree / "mm").mkdir()
    git(made.tree, "checkout", "-qf", "c2")
    for name in ("Kconfig", "Makefile", "mm/mmap.c"):
        (made.tree / name).touch()
    git(made.tree, "add", "-A")
    git(made.tree, "commit", "-qm", "become Linux")
    made.assert_found(made("run", "--good", "c0", "--bad", "HEAD", "--restart"))
    assert re.search(r"regressions@lists|stable@vger", made("report", "--format", "email").out)


def test_no_difference_is_addressed_to_nobody(tmp_path):
    story = Story(tmp_path, factor=1)
    story.summarise("no-difference", improved=None)
    message = parsed(story)
    assert message["Subject"] == "No change in fio read.iops between v4.11 and v4.13-rc1"
    assert not (message["To"] or message["Cc"]) and "regzbot" not in message.get_content()


@pytest.mark.parametrize("subject", [NASTY, "ü" * 2000], ids=["line breaks", "long"])
def test_a_subject_adds_no_header_and_no_recipient(tmp_path, subject):
    story = Story(tmp_path, subject="x").bisect()
    known = story.trail.commits[story.ids[4]]
    story.add(model.Commit(known.id, subject, known.parents, f"{subject} <author@example.org>"))
    story.add(model.CulpritInfo(known.id))
    story.summarise("found", culprits=story.trail.summary.culprits, notes=("Cc: c@example.net", "#regzbot x"))
    message = parsed(story)
    assert not message.defects and not message["Bcc"] and "\n" not in message["Subject"]
    assert story("email").count("\n#regzbot") == 1
    assert dry_run(story) == {"author@example.org", "regressions@lists.linux.dev"}


def test_the_subject_names_the_program_of_a_line(project):
    made = project()
    made("compare", "c0", "--runs", "1", "--bench", "nice sleep 0.01")
    assert "Subject: A comparison of c0 by sleep time.elapsed\n" in made("report", "--format", "email").out
