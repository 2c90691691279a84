"""Reads shell text with the grammar of bash, and expands nothing. No text makes it raise."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=", re.ASCII)
PIPES = ("|", "|&")

_MOST_DEPTH, _MOST_PIPES, _MOST_REPAIRS = 50, 1000, 20
_OPERATORS = (*PIPES, "&&", "||", ";", "&", ";;", ";&", ";;&")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_EXPANSIONS = (*_SUBSTITUTIONS, "simple_expansion", "expansion", "arithmetic_expansion")
_KINDS = {
    **dict.fromkeys(("for_statement", "c_style_for_statement", "while_statement"), "loop"),
    **dict.fromkeys(("if_statement", "case_statement"), "choice"),
    **{"subshell": "subshell", "compound_statement": "group", "function_definition": "function"},
}
_SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignments")
_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command", "ERROR")
_STATEMENTS = (*_KINDS, *_SIMPLE, *_CHAINS, "variable_assignment", "test_command")
_CLAUSES = ("do_group", "elif_clause", "else_clause", "case_item")
_TIMED_COMPOUND = re.compile(rb"time(?:[ \t]+-p)?(?=[ \t]*\(|[ \t]+(?:\{|for|while|until|if|case)\s)")
_IN_A_WORD = re.compile(r"(?P<variable>\$(?:[A-Za-z_]\w*|\d))|\\.|\w+|.", re.DOTALL | re.ASCII)
_LINE_END = re.compile(rb"(?:[ \t]|\\\n)*+(#[^\n]*|)\n")


@dataclass(frozen=True)
class Word:
    text: str  # as it is written
    start: int
    # Without quotes. Those at odd places are variables and substitutions, as they are written.
    pieces: tuple[str, ...]

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def value(self) -> str:
        return "".join(self.pieces)


@dataclass(frozen=True)
class Redirection:
    operator: str  # with the number of its descriptor, as in `2>>`
    target: Word

    def __str__(self) -> str:
        return self.operator + " " * self.target.text.startswith(("<", ">")) + self.target.text


@dataclass
class Command:
    """A simple command, or one that holds others."""

    start: int
    end: int  # after its redirections, and before the text of a here-document
    kind: str = "simple"  # or loop, choice, condition, subshell, group, function or substitution
    words: list[Word] = field(default_factory=list)  # with the assignments in front; a function's name
    redirections: list[Redirection] = field(default_factory=list)
    inner: list[Command] = field(default_factory=list)  # of a simple command, its substitutions
    ending: str = ""  # the operator or the newline after it
    is_negated: bool = False
    time: Word | None = None  # the keyword in front of a command that is not simple

    @property
    def argv(self) -> list[str]:
        """The words without their quotes, from the program on."""
        first = next((at for at, word in enumerate(self.words) if not ASSIGNMENT.match(word.text)), None)
        return [] if first is None else [word.value for word in self.words[first:]]


def parse(text: str) -> list[Command]:
    """The outermost commands, in order. Those of a pipeline or a list are joined by their `ending`."""
    reader = _Reader(text)
    return reader.sequence(reader.root.children, 0)


def commands(text: str) -> list[Command]:
    """Every simple command, also those in loops, functions and substitutions."""
    return [command for command in walk(parse(text)) if command.kind == "simple"]


def walk(sequence: Iterable[Command]) -> Iterator[Command]:
    for command in sequence:
        yield command
        yield from walk(command.inner)


def joined_by(sequence: Sequence[Command], operators: Sequence[str]) -> list[list[Command]]:
    """Groups the commands between which one of the operators stands, such as those of each pipeline."""
    groups: list[list[Command]] = [[]]
    for command in sequence:
        groups[-1].append(command)
        if command.ending not in operators:
            groups.append([])
    return [group for group in groups if group]


def unquoted(word: str) -> str:
    """A word with a command or a variable in it comes back with that still unexpanded."""
    if not re.search(r"""['"\\]""", word):
        return word
    words = [one for command in parse(f": {word}")[:1] for one in command.words[1:]]
    return " ".join(one.value for one in words) if words else word


def has_error(text: str) -> bool:
    """The grammar refuses a few odd scripts that a shell takes, so only `sh -n` can be sure."""
    return _Reader(text).root.has_error


def unclosed(text: str) -> str:
    """The first quote or bracket that is never closed, if there is one."""
    for node in _nodes(_Reader(text).root):
        if node.is_missing and node.type in (")", "`", '"', "}", "))"):
            return {")": "(", "}": "{", "))": "(("}.get(node.type, node.type)
        for child in node.children or [node] if node.is_error else ():
            found = re.match(r"""\$?['"(]|`""", text[child.start_byte : child.start_byte + 2])
            if found and not child.child_count and (child.is_error or not child.is_named):
                return found[0][-1]
    return ""


def edited(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Replaces each span. An edit within a span that is replaced is left out."""
    pieces, place = [], 0
    for start, end, new in sorted(edits, key=lambda edit: (edit[0], edit[1] > edit[0], -edit[1])):
        if start >= place:
            pieces += [text[place:start], new]
            place = end
    return "".join(pieces) + text[place:]


@functools.cache
def _language() -> Language:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def _nodes(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def _outermost(nodes: Sequence[Node], is_wanted: Callable[[Node], bool]) -> Iterator[Node]:
    """The wanted ones among the nodes and below them, in order, but none that lies within another."""
    stack = [*reversed(nodes)]
    while stack:
        if is_wanted(node := stack.pop()):
            yield node
        else:
            stack += reversed(node.children)


class _Reader:
    """The grammar gets a copy with one byte for each character, in which what it misreads is respelt."""

    def __init__(self, text: str) -> None:
        from tree_sitter import Parser

        self._text, self._times = text, dict[int, Word]()
        copy = re.sub(r"[^\t\n -~]|(?<=\n)\\(?=\w)|(?<!\$)\$(?=\w)", "_", text).replace("<>", ">>")
        copy = re.sub(r"(\bfor \w+) (?=do\b)", r"\1;", copy)
        copy = re.sub(r"(?<=`)\s(?=\s*`)", lambda space: ";" if space[0] == "\n" else "_", copy)
        # Its time grows with the square of a pipeline's length.
        *first, rest = copy.split("|", _MOST_PIPES)
        self._copy = bytearray("|".join([*first, rest.replace("|", "&")]).encode())
        for _ in range(_MOST_REPAIRS):
            self.root = Parser(_language()).parse(bytes(self._copy) + b"\n").root_node
            if not sum(map(self._repair, _nodes(self.root))):
                break

    def _repair(self, node: Node) -> bool:
        """It knows no keyword `time`, and after a pipeline of three it may run on into the next line."""
        copy = self._copy
        if node.type == "command" and (found := _TIMED_COMPOUND.match(copy, node.start_byte)):
            start, end = found.span()
            copy[start:end] = b" " * (end - start)
            following = end + len(re.split(rb"\S", copy[end : end + 200])[0])
            self._times[following] = Word(self._text[start:end], start, ("time",))
            return True
        if node.type in ("command", "file_redirect", "declaration_command", "redirected_statement"):
            for child in [one for one in node.children if one.type != "comment"][:-1]:
                if found := _LINE_END.match(copy, child.end_byte):
                    copy[found.start(1) : found.end()] = b";".rjust(found.end() - found.start(1))
                    return True
        return False

    def sequence(self, nodes: Sequence[Node], depth: int) -> list[Command]:
        """The grammar ties redirections and operators wrongly at times, so only their order is used."""
        found: list[Command] = []
        stack, is_negated = [*reversed(nodes)] if depth < _MOST_DEPTH else [], False
        while stack:
            node = stack.pop()
            last = found[-1] if found and not found[-1].ending else None
            if last and _LINE_END.match(self._copy, last.end) and node.start_byte > last.end:
                last.ending, last = "\n", None
            if node.type in (*_CHAINS, *_SIMPLE) and node.child_count:
                stack += reversed(node.children)
            elif node.type in _OPERATORS:
                if last:
                    last.ending = "\n" if self._text.startswith("\n", node.start_byte) else node.type
            elif node.type == "!":
                is_negated = True
            elif node.type == "heredoc_body" and found:
                found[-1].inner += self._substitutions(node, depth)
            elif node.type not in ("comment", "heredoc_end") and node.end_byte > node.start_byte:
                if node.type in _KINDS or not last:
                    kind, time = _KINDS.get(node.type, "simple"), self._times.get(node.start_byte)
                    last = Command(node.start_byte, node.end_byte, kind, is_negated=is_negated, time=time)
                    found.append(last)
                    is_negated = False
                stack += reversed(self._add(last, node, depth))
        return found

    def _add(self, command: Command, node: Node, depth: int) -> list[Node]:
        """Returns the nodes that follow, which the grammar has put into a redirection."""
        if node.type in _KINDS:
            self._fill(command, node, depth + 1)
        elif node.type.endswith("_redirect"):
            parts = [one for one in node.children if not one.is_error]
            at = next((at for at, one in enumerate(parts) if not one.is_named), 0)
            target, *rest = parts[at + 1 :] or parts[at:]
            if parts[at].type.endswith("&-") or target == parts[at]:  # it closes a descriptor
                end, rest = parts[at].end_byte, parts[at + 1 :]
                word = Word("-", end - 1, ("-",))
            else:
                word = self._word(target)
                command.inner += self._substitutions(target, depth)
            operator = self._text[node.start_byte : word.start].strip(" \t\\\n")
            command.redirections.append(Redirection(operator, word))
            command.end = word.end
            return rest
        else:
            operands = _outermost(node.children, lambda one: not one.type.endswith("_expression"))
            for one in operands if node.type == "test_command" else [node]:
                self._add_word(command, self._word(one))
            command.inner += self._substitutions(node, depth)
            command.end = node.end_byte
        return []

    def _add_word(self, command: Command, word: Word) -> None:
        """The grammar splits a word at a continued line."""
        if not command.words or self._text[command.words[-1].end : word.start].replace("\\\n", ""):
            command.words.append(word)
            return
        first = command.words.pop()
        pieces = (*first.pieces[:-1], first.pieces[-1] + word.pieces[0], *word.pieces[1:])
        command.words.append(Word(self._text[first.start : word.end], first.start, pieces))

    def _fill(self, command: Command, node: Node, depth: int) -> None:
        is_arithmetic = node.children[0].type == "(("
        statements: list[Node] = []
        condition: int | None = None
        stack = [*reversed(node.children)]
        while stack:
            child = stack.pop()
            if child.type in ("if", "elif", "while", "until", "then", "do", "else", ")"):
                inner, statements = self.sequence(statements, depth), []
                if condition is not None:
                    inner = [Command(condition, child.start_byte, "condition", inner=inner)]
                command.inner += inner
                condition = None if child.type in ("then", "do", "else", ")") else child.end_byte
            elif child.type in _CLAUSES:
                stack += reversed(child.children)
            elif child.type in (*_STATEMENTS, *_OPERATORS) and not is_arithmetic:
                statements.append(child)
            elif child.type == "))":  # what came before is the head of a loop
                statements = []
            elif child.type == "word" and command.kind == "function":
                command.words.append(self._word(child))
            else:
                command.inner += self._substitutions(child, depth)
        command.inner += self.sequence(statements, depth)

    def _substitutions(self, node: Node, depth: int) -> list[Command]:
        found = []
        for one in _outermost([node], lambda one: one.type in _SUBSTITUTIONS):
            inner = self.sequence(one.children[1:-1], depth + 1)
            found.append(Command(one.start_byte, one.end_byte, "substitution", inner=inner))
        return found

    def _word(self, node: Node) -> Word:
        start, end = node.start_byte, min(node.end_byte, len(self._text))
        expansions = {}
        for one in _outermost([node], lambda one: one.type in _EXPANSIONS):
            written = self._text[one.start_byte : one.end_byte].lstrip()
            expansions[one.end_byte - len(written)] = written
        pieces, plain, place, quote = list[str](), list[str](), start, ""
        while found := _IN_A_WORD.match(self._text, place, end):
            written = expansions.get(place) or found[0]
            if place in expansions or (found["variable"] and quote != "'"):
                pieces += ["".join(plain), written]
                plain = []
            elif written[0] == "\\" and quote == "'":
                plain.append(written := "\\")
            elif written[0] == "\\" and (not quote or written[-1] in '$`"\\\n'):
                plain.append(written[1:].strip("\n"))
            elif written == quote or (written in ("'", '"') and not quote):
                quote = "" if quote else written
            else:
                plain.append(written)
            place += len(written)
        return Word(self._text[start:end], start, (*pieces, "".join(plain)))
