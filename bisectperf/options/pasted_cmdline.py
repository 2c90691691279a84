"""Finds a kernel's command line in what people paste: a log, or the config of a boot loader or of WSL."""

from __future__ import annotations

import re
import shlex
import string
from collections.abc import Iterable
from pathlib import Path

from bisectperf.errors import UsageError

_WORD = re.compile(r'(?:[^\s"]|"[^"]*")+')
_OPTION = re.compile(r'"?\w[\w.,/-]*(=.*|")?', re.ASCII | re.DOTALL)
_ADDED_ON_THE_WAY = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\r\u200b\ufeff]|^(?:[^\S\n]*>)+", re.MULTILINE)
_COMMENT_OR_PROMPT = re.compile(r"^ *(#|;|(\[[^\]\n]*\]|[\w@:~/.-]*) ?[$#%] (?!.*\bgrubby .*--args)).*", re.M)
# A mail program wraps a long line. Another line of a log starts in upper case, or has a time or a colon.
_WRAPPED = r"(.*(?:\n(?!.*:( |$)) *[a-z].*)*)"
_KERNEL_LINE = r"(?:linux(?:efi|16)?|kernel) +\S*[/\\]\S*"
# The first of these that the text has gives the line. Several matches are several boots or menu entries.
_PLACES = (
    rf"Kernel command line:{_WRAPPED}",
    rf"Command line:{_WRAPPED}",
    r"^ *kernelCommandLine *=(.*)",
    r"""(?:^ *args=|\bgrubby .*--args[= ]|\bCONFIG_CMDLINE=| -append +)("(?:\\.|[^"])*"|'[^']*'|\S+)""",
    r"^ *(?:append +|(?:setenv +)?bootargs[= ]|(?:kernel_?)?cmdline *[=:])(.*)",
    rf"^ *{_KERNEL_LINE}(.*)",
    r"^ *\[wsl2\]()",
)
_GRUB_VARIABLE = re.compile(r"""^ *(?:export +)?(GRUB_\w+)(\+?)=((?:"(?:\\.|[^"])*"|'[^']*'|[^\s])*)""", re.M)
_BEFORE_THE_OPTIONS = re.compile(r"\S*(vmlinu[xz]|bzImage)[^\s=]*|[\\/]\S*\.efi")
_SAFE_WAY = "Paste what `cat /proc/cmdline` prints on that machine."


def split(line: str) -> list[str]:
    """As the kernel does it."""
    return _WORD.findall(line)


def words(text: str) -> list[str]:
    """The words for the kernel. Those after `--` go to init."""
    line = _line_in(_plain(text)).strip()
    if re.fullmatch(r"""'[^']*'|"(?!\S*dyndbg=)(\\.|[^"\\])*\"""", line, re.DOTALL):
        line = "".join(shlex.split(line))
    if line.count('"') % 2:
        raise UsageError(f"the boot options {text[:60]!r} have a quote that is not closed")
    found = [word for word in split(line) if not re.fullmatch(r"\$\{?vt_handoff\}?", word)]
    found = found[: found.index("--")] if "--" in found else found
    if len(found) == 1 and re.fullmatch(r"[^=]{0,200}[./][^=]{0,50}", line) and Path(line).is_file():
        raise UsageError(f"the boot options are the name of a file, {line}", f'Give "$(cat {line})".')
    if found and "=" not in found[0] and _BEFORE_THE_OPTIONS.fullmatch(found[0]):
        del found[0]
    for word in found:
        if word.startswith("$"):
            raise UsageError(f"the boot options have {word}, whose value only that machine knows", _SAFE_WAY)
        if not _OPTION.fullmatch(word):
            raise UsageError(f"{word[:60]!r} is not a boot option", _SAFE_WAY)
    return found


def has_more_than_options(text: str) -> bool:
    """Whether it comes from a log, a boot loader's config or /proc/cmdline."""
    return "BOOT_IMAGE=" in text or _line_in(plain := _plain(text)) != plain


def _plain(text: str) -> str:
    text = _ADDED_ON_THE_WAY.sub("", text).translate(str.maketrans("“”‘’", "\"\"''"))
    text = re.sub(r"[^\S\n]", " ", text)
    text = re.sub(r"\\ *(\n(.*Kernel command line:)?|\Z)", " ", text)  # Linux too continues a long line so
    return _COMMENT_OR_PROMPT.sub("", re.sub(r"^.*\bcat /proc/cmdline", "", text, flags=re.MULTILINE))


def _line_in(text: str) -> str:
    if _GRUB_VARIABLE.search(text):
        return _of_grub(text)
    if re.search(r"^ *options +", text, re.MULTILINE):  # systemd-boot, and GRUB on Fedora
        entries = re.split(r"^ *title\b", text, flags=re.MULTILINE)
        return _the_one(
            filter(None, (" ".join(re.findall(r"^ *options +(.*)", one, re.M)) for one in entries))
        )
    for place in _PLACES:
        # extlinux takes its keywords in either case.
        flags = re.MULTILINE | (re.NOFLAG if "ommand line" in place else re.IGNORECASE)
        if found := [match[1] for match in re.finditer(place, text, flags)]:
            return _the_one(found)
    return text


def _the_one(lines: Iterable[str]) -> str:
    different = {" ".join(line.split()) for line in lines}
    if len(different) > 1:
        raise UsageError(
            f"the boot options are {len(different)} different command lines",
            "Keep only the boot or the menu entry that you mean.",
        )
    return "".join(different)


def _of_grub(text: str) -> str:
    """/etc/default/grub is a shell script, in which a later line replaces or extends an earlier one."""
    values = dict.fromkeys(("GRUB_CMDLINE_LINUX", "GRUB_CMDLINE_LINUX_DEFAULT"), "")
    for name, extends, quoted in _GRUB_VARIABLE.findall(text):
        if name in values:
            try:
                value = string.Template("".join(shlex.split(quoted))).safe_substitute(values)
            except ValueError as error:
                raise UsageError(f"{name} has a quote that is not closed") from error
            values[name] = values[name] * len(extends) + value
    return " ".join(values.values())
