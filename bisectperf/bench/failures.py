"""Rewrites a user's shell text, so that it fails if one of its commands does, and waits for its jobs.

`set -e -o pipefail` would not do: dash lacks it, it misses jobs and substitutions, and it ends `yes | head`.
"""

from __future__ import annotations

import functools
import itertools
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bisectperf.errors import UsageError
from bisectperf.system import hashing, host, process, script_programs, shell
from bisectperf.system.machine import STEP_TIMEOUT_S
from bisectperf.system.script_programs import Call, call_of
from bisectperf.system.shell import PIPES, Command

TIMED_OUT = "timeout has ended the command"  # a line of standard error

_CHAIN = (*PIPES, "&&", "||")
# The status of these is an answer.
_QUESTION = re.compile(r"which|pgrep|pidof|mountpoint|findmnt|expr|tty|getent|id|lsof|fuser|clear|tput")
_ANSWERS_WITH_1 = re.compile(r"[efrz]?grep|rg|cmp|diff")
# These fail if they find nothing left to do, as after an earlier run.
_HOUSEKEEPING = re.compile(
    r"(rm|rmdir|unlink|umount|swapoff|pkill|killall|rmmod|cgdelete|mkdir|mkfifo|mknod|ln)( .*)?"
    r"|(modprobe -r|losetup -[dD]|ip (netns|link) add|ipset create)\b.*"
    r"|(ip|ip6?tables|ipset|nft|tc|dmsetup|mdadm)( \S+){0,3} "
    r"(del|delete|destroy|flush|remove|-[DFSXx]|--stop)\b.*",
    re.DOTALL,
)
# A script may well run these on a machine that lacks them, or that lacks what they set or show.
_TUNES_OR_SHOWS = re.compile(
    r"sysctl|cpupower|cpufreq-set|tuned-adm|x86_energy_perf_policy|systemctl|service|modprobe|ethtool|swapon"
    r"|setenforce|blockdev|hdparm|fstrim|udevadm|renice|taskset|chrt|chmod|chown|tee|cat|head|tail|sed|awk|cut"
    r"|ls|ls(cpu|blk|mod|pci|b_release)|numactl|numastat|free|df|dmesg|dmidecode|hostname|uname|uptime|stty"
)
_KILLS = ("kill", "pkill", "killall")
_NO_WORK = re.compile(r"|date|seq|sync|nproc|uname|bc|expr")
_READS_TO_THE_END = ("tee", "cat", "tail", "wc", "sort")
_IGNORES_SIGPIPE = re.compile(r"python[\d.]*|.*\.py|java|node")
SERVER = re.compile(
    r"serve|daemon|listen|httpd|nginx|memcached|^(nc|ncat|iperf3?) (.* )?-\w*[ls]", re.IGNORECASE
)
_GIVES_UP = re.compile(r"(exit|return)(?! 0)\b|false$|(echo|printf) .*(fail|error)", re.IGNORECASE)
_OF_A_FILE = ": the text of a script; "
_MOST_SCRIPT_BYTES = 16 << 10  # all of a run is one argument
# These read the arguments of processes, where they would find the script's own text.
_SEES_ITSELF = re.compile(
    r"BASH_SOURCE|\b(pgrep|pkill)\b[^\n;|&]* (-\w*f|--full)|(?<![\w$.-])ps\b(?![^\n;|&]* (-p|--pid))"
)
_OWN_FILE = re.compile(r"(?<=\$)BASH_SOURCE\b|(?<=\$\{)BASH_SOURCE(\[0\])?(?![\w\[])")
_STOPS_ITSELF = re.compile(r"\A#!.* -[a-z]*e|^[ \t]*set( .*)? (-[a-z]*e|-[a-z]*o errexit)", re.MULTILINE)

# Its arguments are the program, the statuses that are no failure, and a file that says that none is.
_FUNCTION = """\
bisectperf_failed() {{ set -- $? "$@"; case " $3 " in *" $1 "*) [ $1 != 124 ] || true >> {notes}.timeout;; \
*) [ -e "$4" ] || echo "$1 $2" >> {notes};; esac; return $1; }}; """
_SCRIPT = """\
for bisectperf_file in {notes} {notes}.killed {notes}.timeout; do
    [ ! -e "$bisectperf_file" ] || rm "$bisectperf_file"
done
{text}
bisectperf_status=$?; true >> {notes}.started
if [ -s {notes} ] && read -r bisectperf_status bisectperf_name < {notes}; then
    echo "$bisectperf_name exited with $bisectperf_status. If that is harmless, add || true to it." >&2
elif [ -e {notes}.timeout ]; then
    {timed_out}
fi
[ $bisectperf_status = 0 ] || exit $bisectperf_status"""


@functools.cache
def checked(text: str, folder: str, *, is_run: bool = True) -> str:
    """A script that exits as the first command that failed did. It keeps its notes in the folder."""
    notes = shlex.quote(f"{folder}/failed-{hashing.digest(text)[:12]}")
    commands = shell.parse(text)
    is_plain = len([*shell.walk(commands)]) == 1 and not script_programs.inline_script(commands[0])
    if is_plain and "timeout" not in call_of(commands[0]).wrapper_names and not _last_exec(commands[0]):
        return text
    if (watched := _Watcher(text, notes).rewritten(_Place(keeps_house=not is_run), is_run)) == text:
        return text
    if ("`" in text or shell.has_error(text)) and not _is_valid(watched):
        if not _is_valid(text):
            return text  # the shell says what is wrong with it
        raise UsageError(
            f"bisectperf cannot follow the shell text {text[:40]!r}, so it would miss a command that fails",
            "Put it into a script, or write $(...) in place of backquotes.",
        )
    timed_out = f"echo {TIMED_OUT} >&2" if is_run and _has_only_timeouts(text) else ":"
    # Before a tool, a `cd` or a variable must stay in effect. Elsewhere, `exit` must not skip the check.
    return _SCRIPT.format(text=f"({watched}\n)" if is_run else watched, notes=notes, timed_out=timed_out)


def for_checking(script: str) -> str:
    """A script's text for `sh -c`, where `checked` can reach it. Empty if it is better run from its file."""
    text = _OF_A_FILE + _OWN_FILE.sub("0", script)
    if len(text.encode()) > _MOST_SCRIPT_BYTES or _SEES_ITSELF.search(text) or shell.has_error(text):
        return ""
    watched = _Watcher(text, "notes").rewritten(_Place())
    return text if watched != text and _is_valid(watched) else ""


def may_hide_failure(script: str) -> bool:
    """Whether the script, run from its file, may go on after a command that fails."""
    text = _OF_A_FILE + script
    if _STOPS_ITSELF.search(script):
        return False
    return len(text) > _MOST_SCRIPT_BYTES or _Watcher(text, "notes").rewritten(_Place()) != text


def waiting_for_jobs(text: str, scripts: Mapping[str, str] | None = None) -> str:
    """Jobs that no work follows are the work. Others are servers or load, and may be left running.

    `scripts` has the text of the user's shell scripts, by the names of their files.
    """
    chains = shell.joined_by(shell.parse(text), _CHAIN)
    bodies = {name: shell.parse(script) for name, script in (scripts or {}).items()}
    bodies |= {one.words[0].value: one.inner for chain in chains for one in chain if _is_function(one)}
    jobs: list[Sequence[Command]] = []
    for chain in reversed(chains):
        steps = [*_steps(chain, bodies)]
        started = [call for call, is_job in steps if is_job and _is_work(call)]
        others = [call for call, is_job in steps if not is_job]
        if any(call.name in (*_KILLS, "wait", "disown") for call in others):
            break
        if any(SERVER.search(" ".join([call.name, *call.arguments])) for call in started):
            break
        work = [call for call in others if _is_work(call) and not (started and call.name == "sleep")]
        if work and (jobs or started or not _has_twin_job(chain, chains)):
            break
        if started or jobs or work:
            jobs.insert(0, chain)
    while jobs and not any(is_job for _, is_job in _steps(jobs[0], bodies)):
        del jobs[0]
    if not jobs:
        return text
    first, last = jobs[0][0], jobs[-1][-1]
    if (
        len(jobs) == 1
        and first.kind == "simple"
        and re.search(r"(echo|printf) .*(\d|\$[^!])", text[last.end :])
    ):
        return text  # the result is printed while a single job runs beside
    end = text.index("&", last.end) + 1 if last.ending == "&" else last.end
    # `wait` knows nothing of a subshell's jobs, but a substitution ends only when all have closed its pipe.
    own, after = (
        (f"{text[first.start : end]} ", ";") if last.ending == "&" else (f"{text[first.start : end]}; ", "")
    )
    return f"{text[: first.start]}{{ bisectperf_jobs=$({{ {own}wait; }} 9>&1 >&8); }} 8>&1{after}{text[end:]}"


def syntax_error(text: str, wanted_shell: str = "sh") -> str | None:
    """What that shell of this host, or else its `sh`, says if it refuses the text."""
    checker = wanted_shell if host.find_program(wanted_shell) else "sh"
    result = process.run([checker, "-n", "-c", "--", text], timeout_s=STEP_TIMEOUT_S)
    return None if result.ok else result.all_text.strip()[:300]


def _is_valid(text: str) -> bool:
    return syntax_error(text, "bash") is None


def _steps(
    commands: Iterable[Command], bodies: Mapping[str, Sequence[Command]], is_job: bool = False
) -> Iterator[tuple[Call, bool]]:
    """What the commands run, and whether they run it in the background."""
    for chain in shell.joined_by([one for one in commands if not _is_function(one)], _CHAIN):
        in_background = is_job or chain[-1].ending == "&"
        for command in chain:
            call, script = call_of(command), script_programs.inline_script(command)
            is_shell = script_programs.SHELL.fullmatch(call.name) and call.arguments
            name = shell.unquoted(call.arguments[0]).rpartition("/")[2] if is_shell else call.name
            if script or name in bodies:
                others = {other: body for other, body in bodies.items() if other != name}
                yield from _steps(
                    shell.parse(script.value) if script else bodies[name], others, in_background
                )
            else:
                yield call, in_background
            yield from _steps(command.inner, bodies, in_background)


def _has_twin_job(chain: Sequence[Command], chains: Sequence[Sequence[Command]]) -> bool:
    """As in `dd of=a & dd of=b`, where both are the work."""
    before, own = chains[chains.index(chain) - 1], call_of(chain[0])
    other = call_of(before[0])
    return (
        before is not chain and before[-1].ending == "&" and (own == other or own.name == other.name == "dd")
    )


def _is_function(command: Command) -> bool:
    return command.kind == "function" and bool(command.words)


def _is_work(call: Call) -> bool:
    return not (_NO_WORK.fullmatch(call.name) or script_programs.is_builtin(call.name))


def _is_housekeeping(call: Call) -> bool:
    return bool(_HOUSEKEEPING.fullmatch(" ".join([call.name, *call.arguments])))


def _last_exec(command: Command) -> shell.Word | None:
    """The -exec that ends a `find`, if its program does work. find ignores the status of that program."""
    if call_of(command).name != "find" or command.words[-1].value != ";":
        return None
    pairs = [pair for pair in itertools.pairwise(command.words) if pair[0].value in ("-exec", "-execdir")]
    for word, program in pairs[-1:]:
        name = program.value.rpartition("/")[2]
        if not (_ANSWERS_WITH_1.fullmatch(name) or _HOUSEKEEPING.fullmatch(name) or name in ("test", "[")):
            return word
    return None


def _has_only_timeouts(text: str) -> bool:
    """Whether all of its work is bounded by `timeout`. What reads from a pipe ends with the writer."""
    firsts = [call_of(pipeline[0]) for pipeline in shell.joined_by(shell.parse(text), PIPES)]
    work = [call for call in firsts if _is_work(call) and not _is_housekeeping(call)]
    return bool(work) and all("timeout" in call.wrapper_names for call in work)


@dataclass(frozen=True)
class _Place:
    """What a command's surroundings say about its failure."""

    may_lose_reader: bool = False
    excuse: str = ""  # of a job: the ending of the file that says that its failure no longer counts
    keeps_house: bool = False  # the script has other work than cleaning up
    is_subshell: bool = False  # so `exit` does not end the run
    is_setting_up: bool = False  # in a script and outside its loops, where tuning may fail without harm


class _Watcher:
    def __init__(self, text: str, notes: str) -> None:
        self._text, self._notes, self._commands = text, notes, shell.parse(text)
        everything = [*shell.walk(self._commands)]
        calls = [(command, call_of(command)) for command in everything]
        self._functions = {one.words[0].value for one in everything if _is_function(one)}
        self._first_job = min((one.end for one in everything if one.ending == "&"), default=len(text))
        later = [call.name for command, call in calls if command.start > self._first_job]
        self._kills, self._waits = bool(set(later) & set(_KILLS)), "wait" in later
        # A job that is wrapped in a subshell would not get the signals that are sent to its id.
        self._needs_ids = "kill" in text or ("$!" in text and not self._waits)
        self._needs_ids &= bool(re.search(r"\$!|\$\{!\}|%[\d%+]|\bjobs\b", text))
        # A trap or a function may kill a job by its name, at a time that the text does not show.
        deferred = (one for one, call in calls if _is_function(one) or call.name == "trap")
        if "$!" in text or not self._waits:  # otherwise all jobs run to their end
            self._needs_ids |= any(re.search("pkill|killall", text[one.start : one.end]) for one in deferred)
        self._has_work = any(_is_work(call) and not _is_housekeeping(call) for _, call in calls)
        self._tested = {
            call_of(one).name for command in self._handled(self._commands) for one in shell.walk([command])
        }

    def rewritten(self, place: _Place, is_run: bool = False) -> str:
        place = replace(place, keeps_house=place.keeps_house or self._has_work)
        place = replace(place, is_setting_up=True) if self._text.startswith(_OF_A_FILE) else place
        edits = [*self._edits(self._commands, place)]
        if is_run and self._commands[1:] and (last := self._commands[-1]).ending != "&":
            call = call_of(last)
            ends_job = self._kills and call.name in (*_KILLS, "wait")
            if self._commands[-2].ending in (";", "\n") and (
                ends_job or (self._has_work and _is_housekeeping(call))
            ):
                edits.append((last.end, last.end, " || :"))
        text = shell.edited(self._text, edits)
        return text if text == self._text else _FUNCTION.format(notes=self._notes) + text

    def _handled(self, sequence: Sequence[Command]) -> Iterator[Command]:
        for pipeline, is_handled, _ in _pipelines(sequence):
            for command in pipeline:
                yield from [command] if is_handled else self._handled(command.inner)

    def _edits(self, sequence: Sequence[Command], outer: _Place) -> Iterator[tuple[int, int, str]]:
        for pipeline, is_handled, is_job in _pipelines(sequence):
            if is_job and self._needs_ids:
                continue  # `wait` or `kill` tells how it ended
            names = [call_of(command).name for command in pipeline]
            excuse = "killed" if self._kills else "" if self._waits else "started"
            for at, command in enumerate(pipeline):
                if names[at] in _KILLS and command.start > self._first_job:
                    yield from self._kill(command, is_handled)
                elif not is_handled and not (
                    _is_function(command) and command.words[0].value in self._tested
                ):
                    has_reader = command.kind in ("substitution", "function")
                    has_reader |= any(name not in _READS_TO_THE_END for name in names[at + 1 :])
                    place = replace(outer, may_lose_reader=outer.may_lose_reader or has_reader)
                    place = replace(place, excuse=excuse) if is_job or names[at] == "wait" else place
                    if is_job or pipeline[1:] or command.kind in ("subshell", "substitution"):
                        place = replace(place, is_subshell=True)
                    if is_job or command.kind == "loop" or "tee" in names[at + 1 :]:
                        place = replace(place, is_setting_up=False)
                    yield from self._edits(command.inner, place)
                    yield from self._watch(command, place, "head" in names[at + 1 :])

    def _kill(self, command: Command, is_handled: bool) -> Iterator[tuple[int, int, str]]:
        """A job that is gone before its time may have failed."""
        call = call_of(command)
        if call.arguments[:1] == ("-0",):
            return
        ids = [
            word for word in call.arguments if call.name == "kill" and re.fullmatch(r'"?\$[\w{}!]+"?', word)
        ]
        ask = f"kill -0 {ids[0]} 2> /dev/null || wait {ids[0]} 2> /dev/null || " if ids else ""
        ask += f"bisectperf_failed 'a job' 127 {self._notes}.killed || :; " if ids else ""
        yield command.start, command.start, f"{{ {ask * (not is_handled)}true >> {self._notes}.killed; "
        yield command.end, command.end, "; }"

    def _watch(self, command: Command, place: _Place, has_head: bool) -> Iterator[tuple[int, int, str]]:
        call = call_of(command)
        if script := script_programs.inline_script(command):
            yield script_programs.with_script_changed(
                script, lambda text: _Watcher(text, self._notes).rewritten(place)
            )
        excuse = f"{self._notes}.{place.excuse}" if place.excuse else "''"
        if place.is_subshell and call.name == "exit" and re.fullmatch(r"[1-9]\d*", "".join(call.arguments)):
            note = f"({' '.join(call.words)}) || bisectperf_failed 'a subshell' '' {excuse}"
            yield command.start, command.start, f"{{ {note}; "
            yield command.end, command.end, "; }"
        if not self._can_fail(command, place):
            return
        if (action := _last_exec(command)) and not place.excuse and not place.may_lose_reader:
            note = shlex.quote(f"echo '1 the program that find started' >> {self._notes}")
            yield action.start, action.start, "\\( "
            yield command.words[-1].end, command.words[-1].end, f" -o -exec sh -c {note} \\; \\)"
        harmless = ["141"] * place.may_lose_reader + ["1"] * bool(_ANSWERS_WITH_1.fullmatch(call.name))
        harmless += ["124", "130", "137", "143"] * ("timeout" in call.wrapper_names)
        has_no_reader = (
            "! (echo) 2> /dev/null || " if has_head and _IGNORES_SIGPIPE.fullmatch(call.name) else ""
        )
        name = re.sub(r"[^\w.+-]", "", call.name) or "it"
        yield command.start, command.start, "{ "
        note = f"bisectperf_failed {name} '{' '.join(harmless)}' {excuse}"
        yield command.end, command.end, f" || {has_no_reader}{note}; }}"

    def _can_fail(self, command: Command, place: _Place) -> bool:
        """Whether a status other than 0 means that the run has failed."""
        call = call_of(command)
        if place.is_setting_up and _TUNES_OR_SHOWS.fullmatch(call.program):
            return False
        if re.match(r"\s*;?\s*(if|case|\[|test) [^\n;]*\$\?", self._text[command.end : command.end + 200]):
            return False
        if script_programs.is_builtin(call.name) or not call.name:
            writes = any(">" in to.operator and "&" not in to.operator for to in command.redirections)
            writes &= call.name in ("echo", "printf") and not self._text.startswith(_OF_A_FILE)
            return writes or call.name in ("cd", "eval", "false", "wait")
        return not (
            call.name in self._functions
            or script_programs.is_expansion(call.program)
            or _QUESTION.fullmatch(call.name)
            or (place.keeps_house and _is_housekeeping(call))
        )


def _pipelines(sequence: Sequence[Command]) -> Iterator[tuple[list[Command], bool, bool]]:
    """Each with whether the script handles its failure, and whether it runs in the background."""
    for chain in shell.joined_by(sequence, _CHAIN):
        found: list[tuple[list[Command], bool, bool]] = []
        is_handled = False
        for pipeline in reversed(shell.joined_by(chain, PIPES)):
            if pipeline[-1].ending == "||" and found:
                handler = (" ".join(one.argv) for one in shell.walk(found[-1][0]))
                is_handled |= not any(map(_GIVES_UP.match, handler))
            is_tested = pipeline[0].is_negated or pipeline[0].kind == "condition"
            found.append((pipeline, is_handled or is_tested, chain[-1].ending == "&"))
        yield from reversed(found)
