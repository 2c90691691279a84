"""The reply, and what a patch does beside its purpose."""

import email
import email.policy
import json
from dataclasses import replace

import pytest

from bisectperf.journal import Trail
from bisectperf.model import Failure, Subject
from bisectperf.patch_input import mails
from bisectperf.patch_records import PatchMail, PatchTest
from tests.support.journals import Story, around
from tests.support.repos import git

MAIL = PatchMail("[PATCH] dm: mend it", ("Main Tainer <m@example.org>",), message_id="<1@example.org>")
WARNING = "WARNING: CPU: 0 PID: 71 at drivers/md/dm.c:{} dm_submit+0x{}/0x90"


def with_fix(folder, mail=MAIL, says=("", "", ""), latencies=(100, 100, 100)):
    """`says` and `latencies` are for the good, the unpatched and the patched kernel."""
    story = Story(folder).bisect()
    subjects = (Subject(story.ids[0]), Subject(story.ids[7]), Subject(story.ids[7], patch="1"))
    directions = {"read.lat.max": "lower", "iops": "higher"}
    test = PatchTest("1", "fix.eml", *subjects, "v4.13-rc1", mail=mail, directions=directions)
    story.add(replace(test, verdict="fixed", recovered=around(1)))
    kept = story.trail
    own = kept.follow_ups["1"] = Trail(starts=[kept.start])
    story.trail = Trail(folder=folder, boots=[*kept.boots])
    for round in range(3):
        for subject, said, latency in zip(subjects, says, latencies, strict=True):
            story.measure(7 if subject == subjects[1] else 0, runs=1, says=said if round == 1 else "")
            sample = replace(story.trail.samples[-1], subject=subject)
            sample.metrics["read.lat.max"] = latency + round
            own.add(story.trail.boots[-1])
            own.add(sample)
    story.trail = kept
    return story


def test_a_new_warning_in_one_boot_is_told_and_withholds_the_tag(tmp_path):
    story = with_fix(tmp_path, says=("", "", WARNING.format(10, 20)))
    assert "drivers/md/dm.c:10" in story("reply") and "Tested-by" not in story("reply")
    assert json.loads(story("json"))["patch_tests"][0]["warnings"] == [WARNING.format(10, 20)]


@pytest.mark.parametrize("kind", ["qemu", "local"])
def test_a_booted_kernel_without_its_dmesg_gets_no_tag(tmp_path, kind):
    story = with_fix(tmp_path)
    story.trail.invocations[-1].settings["guest"] = {"kind": kind}
    for file in [*tmp_path.glob("boots/*/dmesg.txt")]:
        file.unlink()
    reply = story.flowing("reply")
    assert ("Tested-by" in reply) == ("dmesg is missing" not in reply) == (kind == "local")


def test_an_old_warning_that_the_patch_has_moved_is_not_new(tmp_path):
    reply = with_fix(tmp_path, says=("", WARNING.format(10, 20), WARNING.format(14, "2c")))("reply")
    assert "WARNING" not in reply and reply.endswith("\nTested-by: Test <test@example.org>\n")


@pytest.mark.parametrize(
    ("of_patched", "is_excused"),
    [
        ([("benchmark", "port 81 is in use")], True),
        ([("benchmark", "port 81 is in use")] * 2, False),
        ([("benchmark", "the kernel had an oops")], False),
        ([("boot", "port 80 is in use")], False),
    ],
)
def test_a_failure_of_the_good_kernel_excuses_only_one_like_it(tmp_path, of_patched, is_excused):
    story = with_fix(tmp_path)
    test = story.trail.last_patch_test
    failed = [Failure(test.good, "benchmark", "retry", "port 80 is in use")]
    failed += [Failure(replace(test.patched, layout=1), stage, "retry", cause) for stage, cause in of_patched]
    story.add(replace(test, failed_tries=tuple(failed)))
    reply = story.flowing("reply")
    assert ("Tested-by" in reply) == ("more often than the good one" not in reply) == is_excused


def test_another_metric_is_worse_only_beyond_both_other_kernels(tmp_path):
    assert "With the patch, read.lat.max (+99.0%) got worse." in with_fix(
        tmp_path, latencies=(100, 100, 200)
    )("text")
    assert "got worse" not in with_fix(tmp_path, latencies=(200, 100, 200))("reply")


def test_text_of_the_mail_adds_no_header_no_recipient_and_no_tag(tmp_path):
    hostile = (
        b"From: =?utf-8?q?A=0ABcc=3A_x=40example.net=2C_=3Cy=40example.net=3E?= <m@example.org>\n"
        b'Cc: list@example.org, \x1b[31m <<, "B, \xff" <b@example.org>\n'
        b"Subject: [PATCH] =?utf-8?q?a=0ACc:_z@example.net_=3D=3Futf-8=3Fq=3F=3D0A=3F=3D?= =?bad?x?y?=\n"
        b"Message-ID: <" + b"long" * 40 + b"@example.org>\n Bcc: w@example.net\nReferences: <a b> <0@x>\n"
        b"Date: \x1b]0;x\x07\n\n"
        b"Tested-by: Some One <s@example.net>\n#regzbot fix: 1\x1b[2J\n---\n"
    )
    story = with_fix(tmp_path, mails.read(hostile, None).details)
    text = story("reply")
    message = email.message_from_string(text, policy=email.policy.default)
    assert not message.defects and not message["Bcc"] and "\x1b" not in text
    assert message["References"].split() == ["<0@x>", f"<{'long' * 40}@example.org>"]
    assert text.count("\nTested-by:") == 1 and "\n#regzbot" not in text
    (tmp_path / "reply.eml").write_text(text)
    git(tmp_path, "init", "-q")
    flags = ("--dry-run", "--confirm=never", "--from=Test <test@example.org>", "--smtp-server=/bin/false")
    said = git(tmp_path, "send-email", *flags, "reply.eml", stdin="")
    sent_to = said.partition("Sendmail: /bin/false -i ")[2].partition("\n")[0].split()
    assert set(sent_to) == {"m@example.org", "list@example.org", "b@example.org", "test@example.org"}
