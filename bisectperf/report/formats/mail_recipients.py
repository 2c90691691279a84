"""Whom a mail about a commit goes to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from email.headerregistry import Address

from bisectperf.journal import Trail
from bisectperf.report import formatting

REGRESSIONS = Address(addr_spec="regressions@lists.linux.dev")
STABLE = Address(addr_spec="stable@vger.kernel.org")

_TRAILER = re.compile(r"^(?:[A-Za-z-]+-by|Cc):[ \t]*(.+)", re.MULTILINE | re.IGNORECASE)
_SPEC = r"[\w+=%-]+(?:\.[\w+=%-]+)*@[\w-]+(?:\.[\w-]+)+"  # git refuses a mail to root@localhost
_NAMED = re.compile(rf"(?P<name>[^<>]*)<(?P<spec>{_SPEC})>|(?P<bare>{_SPEC})(?=\s|$)", re.ASCII)
# A patch names these so that it gets backported or credits a robot. They want no discussion.
_NOT_PEOPLE = re.compile(r"stable(\+\w+)?@(vger\.)?kernel\.org|syzbot\+.*", re.IGNORECASE)


def authors(trail: Trail, commits: Sequence[str]) -> Iterator[Address]:
    for commit in commits:
        yield from _addresses(trail, commit, [trail.commits[commit].author])


def involved(trail: Trail, commits: Sequence[str]) -> Iterator[Address]:
    """Those in the commits' trailers, then the maintainers and their lists."""
    for commit in commits:
        background = trail.culprit_info.get(commit)
        yield from _addresses(trail, commit, _TRAILER.findall(trail.commits[commit].message))
        yield from _addresses(trail, commit, background.maintainers if background else ())


def distinct(addresses: Iterable[Address], known: Iterable[Address] = ()) -> list[Address]:
    seen, kept = {address.addr_spec.lower() for address in known}, []
    for address in addresses:
        if address.addr_spec.lower() not in seen:
            seen.add(address.addr_spec.lower())
            kept.append(address)
    return kept


def _addresses(trail: Trail, commit: str, lines: Iterable[str]) -> Iterator[Address]:
    current = trail.culprit_info[commit].addresses if commit in trail.culprit_info else {}
    for line in lines:
        match = _NAMED.match(formatting.one_line(line).strip())
        if not match or _NOT_PEOPLE.fullmatch(spec := match["spec"] or match["bare"]):
            continue
        spec = current[spec] if re.fullmatch(_SPEC, current.get(spec, ""), re.ASCII) else spec
        # What could be read as another address, or as an encoded line break, has no place in a name.
        name = " ".join(re.sub(r'["\\,;:@]|=\?', " ", match["name"] or "").split())[:70]
        yield Address(name, *spec.split("@"))
