"""Finds passwords, tokens and private keys in commands, files and their output.

The time that it takes is linear in the text: what a pattern has scanned without a limit, it also consumes.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterator, Sequence

_GAP = r"(?:[ \t\x1f]|\\\n){1,40}"  # \x1f stands between the items of a list of arguments
_QUOTE = r"""'"'"'|'\\''|\\?"|'"""  # also as it is written inside other quotes
_VALUE = (
    rf"(?:\$?(?P<quote>{_QUOTE})(?P<quoted>(?:\\.|[^\n\\]){{0,400}}?)(?P=quote)"
    r"""|\\?["']?(?P<bare>(?:\\[^\n"']|,(?![\w.-]{1,40}=|\s)|[^\s"'\\,;&|]++)+))"""
)
_NAME = (
    r"(?:(?:passw(?:or)?d|secret)(?:_(?!file|path|dir|len)\w{1,20}|\d)?|passphrase|credentials?|token"
    r"|(?:api|access|secret|auth|account|s3)key|(?:ssh|db|pg|sql|root|admin|user|require|store|key)pass|masterauth)"
)
# These also name other things, so they count only with a value that could be a secret.
_VAGUE_NAME = r"(?P<vague>(?<![a-z])(?:pass|pwd|pw|auth|psk|sig|signature)|(?<=[_?&-])key|\b(?-i:KEY))"
_PLAINLY_NO_SECRET = re.compile(r"\d{1,3}|yes|no|true|false|on|off|none|[~.]?/.*", re.IGNORECASE)
_VARIABLE = re.compile(r"\$(?:[A-Za-z_]\w*|\d|\{\w+(?::?\?.*)?\}|\(.*)\W?|`.*")
_REFERENCE = re.compile(r"(?:Bearer |Basic )?\$\{?([A-Za-z_]\w*)")
_DEFAULT = re.compile(r"""\$\{(\w++):?[-=]["']?([^\n"'}]++)""")
_ASSIGNMENT = re.compile(rf"""(?<![^\s;&|("'])(?P<name>[A-Za-z_]\w*+)={_VALUE}""")
_ANYWHERE = (
    rf"\bCONFIG_\w++=|(?:{_NAME}|{_VAGUE_NAME})(?:=| = ){_VALUE}",
    rf"""(?:{_NAME}|{_VAGUE_NAME}):[-=]["']?(?P<bare>[^\n"'}}]++)""",
    rf"(?<![\w-])(?:-[\w.-]{{0,30}}?|\w{{1,30}}_)(?:{_NAME}|{_VAGUE_NAME}){_GAP}(?![-=<>]){_VALUE}",
    rf"""(?:{_NAME}|(?<=[_-])(?:key|pass|pwd|auth))(?:\\?["']: ?|: |(?<=-key):|(?<=-token):){_VALUE}""",
    rf"\b(?:identified (?:with \w{{1,40}} )?by|requirepass|sshpass{_GAP}-p|login \S{{1,60}} password"
    rf"|pass:(?! ))(?:{_GAP})?{_VALUE}",
    rf"\bpassword (?=\\?['\"]){_VALUE}",
    r"""\bAuthorization\\?["']?[:=] ?\\?["']?(?:[a-z][\w-]{2,20} (?![ -]))?(?P<bare>[^\s"'\\]++)""",
    r"\bBearer (?P<bare>[\w.+/=~-]{8,}+)",
    r"""\bCookie: ?(?P<bare>[^\n"'\\]++)""",
    r"""://[^\s/:@"']{0,100}:(?!\d{1,5}[/?])(?P<bare>[^\s"']{1,200})@""",
    r"://(?P<bare>[\w-]{20,200})@",
    r"""(?<=\w):(?P<bare>[^\s"'/:]{1,200})@(?:(?:tcp|unix)\(|(?!sha\d)[\w.-]{1,100}[:/]\w)""",
    rf"\buser(?:name)?=[\w./-]{{1,60}}%{_VALUE}",
    r"(?:hooks\.slack\.com/services/|discord\.com/api/webhooks/|telegram\.org/bot)(?P<bare>[\w/:-]++)",
    r"\b(?P<bare>(?-i:gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA|eyJ|DHHC-1:\d\d:)[\w.+/=-]{16,}+)",
    rf"\b(?:echo|printf '?%s(?:\\n)?'?)(?: -n)? {_VALUE}"
    r"(?= ?\|[^\n;|]{0,100}(?:sudo (?-i:-\w?S)|-stdin|passwd|kinit|cryptsetup))",
)
_LOGIN = (
    rf"""(?:(?:{_QUOTE})[^\s:%,"']{{0,100}}[:%,](?P<quoted>[^\n"']{{1,400}}?)\\?["']"""
    rf"""|[^\s:%,"']{{0,100}}[:%,]{_VALUE.replace("<quoted>", "<inner>")})"""
)
# What comes before a secret in the arguments of these programs.
_ARGUMENTS = {
    r"mysql\w*|mariadb[\w-]*|7z[ar]?|(?:un)?rar": "-p",
    r"(?:redis|valkey|keydb)-\w+|memtier_benchmark": rf"(?:-a|--authenticate=?|AUTH|auth)(?:{_GAP})?",
    r"ipmitool|sqlcmd|bcp|mosquitto_\w+|(?:un)?zip|mydumper": rf"-P(?:{_GAP})?",
    r"login|mongo\w*|cqlsh|ipmi-?(?!tool)[\w-]+|racadm|fence_\w+|amtterm|cypher-shell": rf"-p(?:{_GAP})?",
    r"ldap\w+": rf"-w(?:{_GAP})?",
    r"snmp[a-z]+": rf"-[cAX](?:{_GAP})?",
    r"sudo|cryptsetup|kinit": rf"<<<(?:{_GAP})?",
    r"sqlplus": r"\w{1,60}/",
    r"mc": rf"alias set(?:{_GAP}\S{{1,200}}){{3}}{_GAP}",
    r"openssl": rf"-[kK]{_GAP}",
    r"curl": rf"(?:-b|--cookie|--oauth2-bearer){_GAP}",
    r"iscsiadm": rf"\S{{0,40}}password\w{{0,3}}{_GAP}(?:-v|--value=?)(?:{_GAP})?",
}
# The same, where a user's name comes first.
_LOGINS = {
    r"curl|etcdctl|lftp|smb\w+|rpcclient": rf"(?:-[a-zA-Z]{{0,5}}[uU]|--(?:proxy-)?user=?)(?:{_GAP})?",
    r"ab|hey|oha|https?|xh": rf"-[aAP](?:{_GAP})?",
}
_REST_OF_COMMAND = r"""(?:\\\n|"[^"\n]{0,400}"|'[^'\n]{0,400}'|[^\n;|&"'\\]++|["'\\])*"""
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,30}-----.*?(-----END [A-Z ]{0,70}-----|\Z)", re.DOTALL
)
_SECRET_FILE = re.compile(
    r".*\.(env|key|p12|pfx|keytab)|\.?(netrc|pgpass|s3cfg|smbcredentials)|\.my\.cnf|id_[a-z0-9]+|.*_host_key"
    r"|(.*[._-])?(passw(or)?d|secret|token|cred|credential)s?(\.\w+)?|\.env\..*",
    re.IGNORECASE,
)


@functools.cache
def _patterns() -> list[tuple[re.Pattern[str] | None, re.Pattern[str]]]:
    """Each with the commands in which it holds, if it does not hold everywhere."""
    return [(None, re.compile(pattern, re.IGNORECASE)) for pattern in _ANYWHERE] + [
        (
            re.compile(rf"(?<![\w-])(?=[\w-]{{2,30}}\s)(?:{programs})(?=\s){_REST_OF_COMMAND}"),
            re.compile(rf"(?<=\s){flag}(?!-){value}"),
        )
        for table, value in ((_ARGUMENTS, _VALUE), (_LOGINS, _LOGIN))
        for programs, flag in table.items()
    ]


def _places(text: str) -> Iterator[tuple[re.Match[str], str]]:
    """Yields each match that has a value in a credential's place, with the group of that value."""
    for command, pattern in _patterns():
        for span in (one.span() for one in command.finditer(text)) if command else [(0, len(text))]:
            for match in pattern.finditer(text, *span):
                groups = match.groupdict()
                if name := next((name for name in ("quoted", "inner", "bare") if groups.get(name)), ""):
                    yield match, name


def find(text: str) -> Iterator[tuple[int, int]]:
    """Yields the start and the end of each secret, in no order. They may overlap."""
    for match, name in _places(text):
        groups = match.groupdict()
        if _VARIABLE.fullmatch(groups[name]) and groups.get("quote") != "'":
            continue
        if not (groups.get("vague") and _PLAINLY_NO_SECRET.fullmatch(groups[name])):
            yield match.span(name)


def secret_variables(texts: Sequence[str]) -> set[str]:
    """The variables that stand in a credential's place, as in `mysql -p$P`, and those that they copy."""
    texts = [text for text in texts if "$" in text]
    values = [match[name] for text in texts for match, name in _places(text)]
    pending = [found[1] for value in values if (found := _REFERENCE.match(value))]
    copied: dict[str, list[str]] = {}
    for match in (match for text in texts for match in _ASSIGNMENT.finditer(text)):
        if found := _REFERENCE.match(match["quoted"] or match["bare"] or ""):
            copied.setdefault(match["name"], []).append(found[1])
    names = set()
    while pending:
        names.add(name := pending.pop())
        pending += copied.pop(name, [])
    return names


def find_assigned(text: str, variables: Collection[str]) -> Iterator[tuple[int, int]]:
    """Yields the start and the end of each value that a script, or its trace, gives to these variables."""
    for match in _ASSIGNMENT.finditer(text) if variables else ():
        group = "quoted" if match["quoted"] else "bare"
        if match["name"] in variables and match[group]:
            if default := _DEFAULT.match(text, *match.span(group)):
                yield from [default.span(2)] * could_be_secret(default[2])
            elif could_be_secret(match[group]) or (match["quote"] == "'" and match[group][0] == "$"):
                yield match.span(group)
    for match in _DEFAULT.finditer(text) if variables else ():
        if match[1] in variables and could_be_secret(match[2]):
            yield match.span(2)


def could_be_secret(value: str) -> bool:
    return bool(value) and not (_VARIABLE.fullmatch(value) or _PLAINLY_NO_SECRET.fullmatch(value))


def is_secret(name: str, value: str) -> bool:
    """For a variable or a key with its value."""
    found = re.search(rf"(?:{_NAME}|{_VAGUE_NAME})$", name[-60:], re.IGNORECASE)
    if not (found and value) or _VARIABLE.fullmatch(value):
        return False
    return not (found["vague"] and _PLAINLY_NO_SECRET.fullmatch(value))


def without_private_keys(text: str, replacement: str) -> str:
    return _PRIVATE_KEY.sub(replacement, text)


def is_secret_file(name: str, data: bytes) -> bool:
    return bool(_SECRET_FILE.fullmatch(name) or _PRIVATE_KEY.search(data.decode("latin-1")))
