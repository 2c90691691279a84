"""Finds the people and lists to whom a mail about a commit goes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from email.headerregistry import Address

from bisectperf.journal import Trail
from bisectperf.report import sanitize

REGRESSIONS = Address(addr_spec="regressions@lists.linux.dev")
STABLE = Address(addr_spec="stable@vger.kernel.org")
DEMO_AUTHOR = "bisectperf demo <demo@localhost>"

_NOBODY = Address("Nobody", "demo", "example.invalid")
_KERNEL_LIST = re.compile(r".*@(vger\.kernel\.org|lists\.linux\.dev|kvack\.org)", re.IGNORECASE)
_TRAILER = re.compile(r"^(?:[A-Za-z-]+-by|Cc):[ \t]*(.+)", re.MULTILINE | re.IGNORECASE)
_SPEC = r"[\w+=%-]+(?:\.[\w+=%-]+)*@[\w-]+(?:\.[\w-]+)+"  # git refuses a mail to root@localhost
_NAMED = re.compile(rf"(?P<name>[^<>]*)<(?P<spec>{_SPEC})>|(?P<bare>{_SPEC})(?=\s|$)", re.ASCII)
# A commit names these addresses to get backported or to credit a robot, so a report is not for them.
_NOT_PEOPLE = re.compile(r"stable(\+\w+)?@(vger\.)?kernel\.org|syzbot\+.*", re.IGNORECASE)


def is_about_linux(trail: Trail) -> bool:
    """kbuild builds nothing else. Of a tree with a build command, its builder has said what it is."""
    invocation = trail.invocations[-1]
    build, guest = (invocation.settings.get(name, {}).get("kind") for name in ("build", "guest"))
    return build != "command" or invocation.facts.get("tree", "" if guest == "local" else "Linux") == "Linux"


def allowed(
    trail: Trail, to: Sequence[Address], cc: Sequence[Address]
) -> tuple[list[Address], list[Address]]:
    """The demo's regression is made up, and another project's is no business of the kernel's lists."""
    if any(commit.author == DEMO_AUTHOR for commit in trail.commits.values()):
        return [_NOBODY], []
    if not is_about_linux(trail):
        to, cc = ([one for one in some if not _KERNEL_LIST.fullmatch(one.addr_spec)] for some in (to, cc))
    return list(to or cc[:1]), list(cc)


def authors(trail: Trail, commits: Sequence[str]) -> Iterator[Address]:
    for commit in commits:
        yield from _addresses(trail, commit, [trail.commits[commit].author])


def involved(trail: Trail, commits: Sequence[str]) -> Iterator[Address]:
    """Yields the addresses in the commits' trailers, and then the maintainers and their lists."""
    for commit in commits:
        info = trail.culprit_info.get(commit)
        yield from _addresses(trail, commit, _TRAILER.findall(trail.commits[commit].message))
        yield from _addresses(trail, commit, info.maintainers if info else ())


def distinct(addresses: Iterable[Address], known: Iterable[Address] = ()) -> list[Address]:
    seen, kept = {address.addr_spec.lower() for address in known}, []
    for address in addresses:
        if address.addr_spec.lower() not in seen:
            seen.add(address.addr_spec.lower())
            kept.append(address)
    return kept


def _addresses(trail: Trail, commit: str, lines: Iterable[str]) -> Iterator[Address]:
    mailmap = trail.culprit_info[commit].addresses if commit in trail.culprit_info else {}
    for address in parsed(lines):
        if re.fullmatch(_SPEC, current := mailmap.get(address.addr_spec, ""), re.ASCII):
            address = Address(address.display_name, *current.split("@"))
        if not _NOT_PEOPLE.fullmatch(address.addr_spec):
            yield address


def parsed(lines: Iterable[str]) -> Iterator[Address]:
    """Each line gives at most one address, whatever it holds."""
    for match in filter(None, (_NAMED.match(sanitize.one_line(line).strip()) for line in lines)):
        spec = match["spec"] or match["bare"]
        # A name must hold nothing that could be read as another address or as an encoded line break.
        name = " ".join(re.sub(r'["\\,;:@]|=\?', " ", match["name"] or "").split())[:70]
        yield Address(name, *spec.split("@"))
