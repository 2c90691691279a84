"""Gets the user's own programs, scripts and files to where the line runs, and rewrites it to call them."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections.abc import Sequence
from pathlib import Path

from bisectperf.bench import failures
from bisectperf.bench.base import BenchmarkContext
from bisectperf.bench.line import named_files
from bisectperf.bench.line.c_program import CProgram
from bisectperf.bench.line.settings import LineSettings
from bisectperf.bench.tools import network
from bisectperf.errors import UsageError
from bisectperf.system import archive, libraries, script_programs, shell
from bisectperf.system.machine import Machine
from bisectperf.system.script_programs import LANGUAGES, call_of

FOLDER = '"$BISECTPERF_FILES"/../own'  # holds bin/ and lib/
_ELF = b"\x7fELF"
# With the host's own C library, the program starts as usual. Any other image needs the host's loader too.
_INSTALL = """
if cmp -s lib/libc.so.6 {libc}; then start='env LD_LIBRARY_PATH="$own/lib"'
else start='"$own/lib/{loader}" --library-path "$own/lib"'; fi
"""
_WRAPPER = """
printf '#!/bin/sh\\nown=${{0%%/*}}/..\\nexec %s "$own"/%s "$@"\\n' "$start" {program} > {wrapper}
chmod 755 {wrapper}
"""
_SUDO = """printf '#!/bin/sh\\nwhile [ "${1#-}" != "$1" ]; do shift; done\\nexec env "$@"\\n' > bin/sudo
chmod 755 bin/sudo
"""


class OwnPrograms:
    def __init__(self, settings: LineSettings, context: BenchmarkContext) -> None:
        self._settings, self._context = settings, context
        text, listed = settings.text, {path.name: path for path in settings.files}
        self.paths: dict[str, Path] = {}  # by the word that names each
        self._inline: set[str] = set()  # the names of the scripts whose commands are checked
        for word, name in named_files.names_in(text):
            if self._is_in_image(name):
                continue
            here = None if context.boots else named_files.find(name, context.folder)
            if "$" not in name and (path := here or listed.get(posixpath.basename(name))):
                self.paths[word] = path
        programs = [call_of(command).program for command in script_programs.commands(text)]
        started = {word: self.paths[word] for word in programs if word in self.paths}
        self._sources = {
            word: CProgram(path, settings.files, settings.cflags, context.arch)
            for word, path in started.items()
            if path.suffix == ".c"
        }
        self._binaries = {
            word: path for word, path in started.items() if named_files.beginning_of(path).startswith(_ELF)
        }
        self._scripts = {
            word: path for word, path in started.items() if word not in self._sources | self._binaries
        }

    def _is_in_image(self, name: str) -> bool:
        """A file of this host with the same name is not the one that the line means."""
        if not (image := self._context.image):
            return False
        calls = map(call_of, script_programs.commands(self._settings.text))
        folders = [shell.unquoted(word) for call in calls if call.name == "cd" for word in call.arguments]
        paths = (posixpath.join(folder, name) for folder in ("", self._settings.directory, *folders))
        return image.has_program(name) or any(map(image.has_file, paths))

    def interpreters(self) -> list[str]:
        return [_interpreter(path)[0] for path in self._scripts.values()]

    def shell_scripts(self) -> dict[str, str]:
        """Their texts, by the names of their files."""
        return {
            path.name: named_files.beginning_of(path).decode(errors="replace")
            for word, path in self.paths.items()
            if (word in self._scripts or path.suffix == ".sh") and _interpreter(path)[0].endswith("sh")
        }

    def check(self) -> None:
        for source in self._sources.values():
            source.program  # noqa: B018
        for path in self._scripts.values():
            if named_files.beginning_of(path).partition(b"\n")[0].endswith(b"\r"):
                raise UsageError(
                    f"the script {path} has the line ends of Windows, which a shell takes for text",
                    f"sed -i 's/\\r$//' {shlex.quote(str(path))}",
                )
        if self._context.boots and self._context.arch.native:
            libraries.needed_by(list(self._to_upload().values()))

    def fingerprint(self) -> dict[str, str]:
        return {
            f"compiler of {self.paths[word].name}": one.compiled_by for word, one in self._sources.items()
        }

    def rewritten(self, text: str) -> str:
        edits = []
        for command in shell.commands(text):
            call, script = call_of(command), script_programs.inline_script(command)
            words = command.words[len(command.words) - len(call.arguments) - 1 :] if call.program else []
            inputs = [one.target for one in command.redirections if one.operator == "<"]
            for word in (*words, *inputs):
                new = self.program(word.text) if word in words[:1] else self.argument(word.text)
                if self._settings.on_host and (url := network.url_in(word.text)):
                    new = url.to_server
                edits += [(word.start, word.end, new)] if new != word.text else []
            edits += [script_programs.with_script_changed(script, self.rewritten)] if script else []
        return shell.edited(text, edits)

    def with_scripts_inline(self, rewritten: str) -> str:
        """Gives the text of each shell script to `sh -c`, so that a command that fails in it is noticed."""
        hooks, texts = " ".join([*self._settings.setup, *self._settings.before_run]), self.shell_scripts()
        paths = {self._place(word): path for word, path in self.paths.items() if path.name not in hooks}
        edits = []
        for command in shell.commands(rewritten):
            call = call_of(command)
            has_shell = bool(script_programs.SHELL.fullmatch(call.name))
            named = next((one for one in call.arguments if one[0] != "-"), "") if has_shell else call.program
            if named in paths and (text := failures.for_checking(texts.get(paths[named].name, ""))):
                word = next(word for word in command.words if word.text == named)
                start = [*([] if has_shell else _interpreter(paths[named])), "-c", text]
                edits.append((word.start, word.start, f"{shlex.join(start)} "))
                self._inline.add(paths[named].name)
        return shell.edited(rewritten, edits)

    def unchecked_scripts(self) -> list[str]:
        """The names of those in which a failure may go unnoticed, even after `with_scripts_inline`."""
        others = {name: text for name, text in self.shell_scripts().items() if name not in self._inline}
        return [name for name, text in others.items() if failures.may_hide_failure(text)]

    def program(self, word: str) -> str:
        """The shell text that starts it."""
        if word in self._sources or (word in self._binaries and self._context.boots):
            return f"{FOLDER}/bin/{shlex.quote(self._name(word))}"
        if word in self._scripts and not os.access(self.paths[word], os.X_OK):
            return f"{shlex.join(_interpreter(self.paths[word]))} {self._place(word)}"
        if word in self.paths:
            return self._place(word)
        if self._context.has_hosts_programs and named_files.SYSTEM_PROGRAM.fullmatch(word):
            return posixpath.basename(word)
        return word

    def install(self, machine: Machine) -> None:
        programs, boots = self._to_upload(), self._context.boots
        contents = {f"programs/{name}": path for name, path in programs.items()}
        steps = [f'mkdir -p "$BISECTPERF_FILES" {FOLDER}/bin && cd {FOLDER} && tar -xf - || exit']
        for name, binary in programs.items():
            places = libraries.needed_by([binary]) if boots and self._context.arch.native else {}
            contents |= {f"lib/{posixpath.basename(place)}": path for place, path in places.items()}
            steps += [_start_command(places)] if places else ["start="]
            program, wrapper = shlex.quote(shlex.quote(f"programs/{name}")), shlex.quote(f"bin/{name}")
            steps.append(_WRAPPER.format(program=program, wrapper=wrapper))
        if self._context.is_virtual:  # its commands run as root, and scripts often ask for that
            steps.append(_SUDO)
        if contents or self._context.is_virtual:
            data = archive.pack(contents, follow_links=True)
            timeout_s = self._settings.setup_timeout
            machine.check("\n".join(steps), "uploading the line's programs", stdin=data, timeout_s=timeout_s)

    def _to_upload(self) -> dict[str, Path]:
        programs = {word: source.program for word, source in self._sources.items()}
        programs |= self._binaries if self._context.boots else {}
        return {self._name(word): path for word, path in programs.items()}

    def _name(self, word: str) -> str:
        return self.paths[word].name.removesuffix(".c")

    def argument(self, word: str) -> str:
        option, equals, value = word.partition("=")
        if option.startswith("-") and value in self.paths:
            return f"{option}{equals}{self._place(value)}"
        return self._place(word) if word in self.paths else word

    def _place(self, word: str) -> str:
        path = self.paths[word]
        if self._context.boots:
            return f'"$BISECTPERF_FILES"/{shlex.quote(path.name)}'
        return shlex.quote(str(path))


def _start_command(places: dict[str, Path]) -> str:
    names = {posixpath.basename(place): f"/{place}" for place in places}
    loader = next((name for name in names if libraries.LOADER.fullmatch(name)), "")
    return _INSTALL.format(libc=shlex.quote(names.get("libc.so.6", "/")), loader=loader)


def _interpreter(script: Path) -> Sequence[str]:
    """Its name and options."""
    line = named_files.beginning_of(script).partition(b"\n")[0].decode(errors="replace")
    words = line[2:].split() if line.startswith("#!") else []
    while words and (posixpath.basename(words[0]) == "env" or words[0].startswith("-")):
        del words[0]
    return [posixpath.basename(words[0]), *words[1:]] if words else [LANGUAGES.get(script.suffix, "sh")]
