"""Picks the series to test out of saved mails. b4 knows versions, numbers and partial resends.

b4 is meant for one thread, and makes some series out of whatever it gets. So mails that do not belong
together are refused before it sees them.
"""

from __future__ import annotations

import email.utils
from collections.abc import Sequence
from dataclasses import dataclass
from email.message import EmailMessage
from typing import NoReturn

import b4

from bisectperf.errors import UsageError
from bisectperf.patch_input.mails import Mail


@dataclass(frozen=True)
class Choice:
    patches: Sequence[Mail]  # in the order in which they apply
    answered: Mail  # a reply goes under this one
    cover: Mail | None = None


class _Mailbox(b4.LoreMailbox):
    def load_codereview_trailers(self) -> None:
        """b4 would ask lore.kernel.org, also for the earlier version that completes a partial resend."""


def choose(name: str, found: Sequence[Mail]) -> Choice:
    """Raises UsageError unless the mails hold one patch or one whole series, in any number of versions."""
    with_diff = [one for one in found if one.diffs and not one.is_cover]
    if not with_diff:
        raise UsageError(
            f"{name} holds no patch",
            "A diff that is quoted, indented or only in HTML does not count. Save the original mail.",
        )
    if not any(one.details.subject for one in with_diff):  # plain diffs, in the order of their names
        return Choice(with_diff, with_diff[0])
    posted = _without_resent([one for one in found if one.is_cover or (one.diffs and one.is_posted)])
    if all(one.is_cover for one in posted) or (len(posted) == len(with_diff) == 1):
        if with_diff[1:]:
            _refuse(name, with_diff)
        return Choice(with_diff, with_diff[0])  # one patch of a series may be meant to be tested alone
    latest = max((one for one in posted if not one.is_cover), key=lambda one: one.tags.revision)
    thread = _thread_of(latest, found)
    for one in with_diff:
        is_earlier = one.is_posted and (one not in posted or one.tags.revision < latest.tags.revision)
        is_in_thread = one in thread and (one.is_posted or one.details.references)
        if not (is_in_thread or (is_earlier and _is_like(one, thread))):
            _refuse(name, [latest, one])
        answers = latest.details.references[-1:] == (one.details.message_id,)
        if (
            answers
            and one.tags.subject == latest.tags.subject
            and one.tags.expected > latest.tags.expected == 1
        ):
            raise UsageError(
                f'in {name}, "{latest.details.subject}" may replace one patch of a series, or all of it',
                "Save it alone, or commit the patches that belong together to a branch and name that.",
            )
    places: dict[tuple[int, int], Mail] = {}
    for one in (one for one in posted if one in thread):
        if places.setdefault((one.tags.revision, one.tags.counter), one) is not one:
            _refuse(name, [places[one.tags.revision, one.tags.counter], one])
    return _series_by_b4(name, thread, [*places.values()], latest)


def _refuse(name: str, mails: Sequence[Mail]) -> NoReturn:
    first, second = (f'"{one.details.subject}"' if one.details.subject else "a diff" for one in mails[:2])
    raise UsageError(
        f"{name} holds patches that are not one series, such as {first} and {second}",
        "Save the one to test alone. To test several together, commit them to a branch and name that.",
    )


def _is_like(mail: Mail, thread: Sequence[Mail]) -> bool:
    posted = (one for one in thread if one.is_posted)
    return any(mail.sender == one.sender or mail.tags.subject == one.tags.subject for one in posted)


def _without_resent(posted: Sequence[Mail]) -> list[Mail]:
    """Of a patch that was sent again under the same number and version, only the last mail stays."""

    def sent(mail: Mail) -> tuple[bool, int]:
        date = email.utils.parsedate_tz(mail.details.date)
        return mail.tags.resend, email.utils.mktime_tz(date) if date and date[0] < 9999 else 0

    last = {}
    for one in sorted(posted, key=sent):
        tags = one.tags
        words = frozenset(map(str.upper, tags.prefixes)) - {"PATCH", "RESEND", "RFC"}
        last[one.sender, tags.subject, words] = one
    return [one for one in posted if one in last.values()]


def _thread_of(member: Mail, found: Sequence[Mail]) -> list[Mail]:
    """Mails in no thread go together if they have one sender, or if they were never sent."""
    parents = {id for one in found for id in one.details.references}

    def links(mail: Mail) -> set[str]:
        id, references = mail.details.message_id, mail.details.references
        if references or id in parents:
            return {id, *references} - {""}
        return {id and mail.sender}

    linked = [links(one) for one in found]
    known = links(member)
    while more := set().union(*(own for own in linked if own & known)) - known:
        known |= more
    return [one for one, own in zip(found, linked, strict=True) if own & known]


def _series_by_b4(name: str, thread: Sequence[Mail], posted: Sequence[Mail], latest: Mail) -> Choice:
    mailbox = _Mailbox()
    places = {one.details.message_id: place for place, one in enumerate(thread)}
    parents: dict[int, int] = {}
    for place, one in enumerate(thread):
        ancestor = parent = next((places[id] for id in reversed(one.details.references) if id in places), -1)
        while ancestor in parents:
            ancestor = parents[ancestor]
        if parent >= 0 and ancestor != place:  # b4 would follow a circle for ever
            parents[place] = parent
        mailbox.add_message(_for_b4(one, one in posted, place, parents.get(place)))
    for message in mailbox.msgid_map.values():
        message._git_patch_id = message.msgid  # or b4 would run git, with the user's config
    revision = mailbox.msgid_map[f"{thread.index(latest)}@mail"].revision
    series = mailbox.get_series(revision, codereview_trailers=False)
    assert series, "it has at least the latest patch"
    cover, *slots = (thread[int(one.msgid.partition("@")[0])] if one else None for one in series.patches)
    patches = [one for one in slots if one]
    for one in filter(None, (cover, *patches)):
        if one.tags.expected != latest.tags.expected:
            _refuse(name, [latest, one])
    if missing := [number for number, one in enumerate(slots, 1) if not one]:
        listed = ", ".join(f"{number}/{len(slots)}" for number in missing[:10])
        version = f" v{revision}" if revision > 1 else ""
        raise UsageError(f"the series{version} in {name} lacks {listed}", "`b4 am` fetches all of it.")
    # A tag under the cover letter of an earlier version would go to patches that were not measured.
    heads = [cover, *patches] if cover and cover.is_cover else patches
    return Choice(patches, max(heads, key=lambda one: (one.tags.revision, one.tags.resend)), cover)


def _for_b4(mail: Mail, is_posted: bool, place: int, parent: int | None) -> EmailMessage:
    """Only what tells its place in a series. b4 would re-encode a diff, and needs a Message-ID."""
    message = EmailMessage()
    message["Message-ID"], message["From"] = f"<{place}@mail>", "sender@mail"
    if parent is not None:
        message["In-Reply-To"] = f"<{parent}@mail>"
    tags = mail.tags
    version = "" if tags.revision_inferred else f"v{tags.revision}"
    message["Subject"] = f"{'' if is_posted else 'Re: '}[PATCH {version} {tags.counter}/{tags.expected}]"
    message.set_content("1 file changed, 1 insertion" if mail.is_cover else "diff --git a/file b/file")
    return message
