"""What the config's sections are declared with: base classes, and the roles of keys."""

from __future__ import annotations

import enum
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.fields import FieldInfo


class Role(enum.Enum):
    """For example: `timeout: Annotated[Seconds, Role.CHANGES_NO_RESULT] = 60`."""

    # It is left out of the fingerprint, so it may be changed in the middle of a bisection.
    CHANGES_NO_RESULT = enum.auto()
    # It is left out of the fingerprint, because the back end adds what it comes to, such as a file's hash.
    COUNTS_BY_CONTENT = enum.auto()
    # It names a machine, a command or a key of this site, or it consents to a loss of data. Reports leave it
    # out: it is nobody else's business, and the reader's /dev/sdb is not the reporter's.
    SITE_LOCAL = enum.auto()
    # It holds shell commands, which may name scripts that lie beside the config.
    SHELL_COMMAND = enum.auto()
    # Code may read it, but the config cannot set it. A kind makes it a key by declaring it again.
    NOT_A_KEY = enum.auto()


@dataclass(frozen=True)
class InputFile:
    """The key names files that are sent to workers and copied for reports.

    A value of the type `Path` is always a file or a folder. A string is one only if there is such a file,
    since it may also be a make target, for example.
    """

    in_reports: bool = True
    or_commit: bool = False  # a string that names no file names a commit
    include: re.Pattern[str] | None = None  # of a job file: matches an include, with the name as its group
    default: str = ""  # the file in the shipped configs/ that is used if the key is not set


class Section(BaseModel):
    # A class is compiled when it is first used, so that a command pays only for the kinds that it needs.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def config_keys(cls) -> dict[str, FieldInfo]:
        """The fields that a config can set."""
        fields = cls.model_fields
        return {name: field for name, field in fields.items() if Role.NOT_A_KEY not in field.metadata}

    @classmethod
    def without(cls, role: Role, data: Any) -> Any:
        """The plain data of such a section, less the keys that have the role."""
        if not isinstance(data, dict):
            return data
        kept = {}
        for key, value in data.items():
            field = cls.model_fields.get(key)
            if field and role in field.metadata:
                continue
            if not (field and (inner := section_in(field.annotation))):
                kept[key] = value
            elif holds_sections_by_name(field) and isinstance(value, dict):
                kept[key] = {name: inner.without(role, keys) for name, keys in value.items()}
            else:
                kept[key] = inner.without(role, value)
        return kept

    @model_validator(mode="after")
    def _check_commands(self) -> Self:
        for key, command in self.shell_commands():
            if re.match(r"(! )?-[a-zA-Z] ", command):
                raise ValueError(f"in `{key}`, YAML reads [ {command} ] as a list; put the test in quotes")
        return self

    def shell_commands(self) -> list[tuple[str, str]]:
        """Each of the user's commands in this section, after its key."""
        commands = []
        for key, field in self.config_keys().items():
            if Role.SHELL_COMMAND in field.metadata and (value := getattr(self, key)):
                commands += [(key, command) for command in ([value] if isinstance(value, str) else value)]
        return commands


class BackEndSection(Section):
    """A section whose key `kind` selects a back end. Each back end has a subclass with its own keys."""

    kind: str

    implied_by: ClassVar[str] = ""  # a key that selects this kind if the section names none
    # The keys that `init` suggests, each with an example and a remark.
    suggested: ClassVar[Mapping[str, tuple[Any, str]]] = {}


_Settings = TypeVar("_Settings", bound=BackEndSection)
_Context = TypeVar("_Context")
_BackEnd = TypeVar("_BackEnd", covariant=True)


@dataclass(frozen=True)
class Kind(Generic[_Settings, _Context, _BackEnd]):
    """An entry of BUILDERS or GUESTS. Reports import it, so slow imports belong inside `create`."""

    settings: type[_Settings]
    create: Callable[[_Settings, _Context], _BackEnd]

    def __call__(self, context: _Context) -> _BackEnd:
        return self.create(typing.cast(Any, context).settings, context)


def section_in(annotation: Any) -> type[Section] | None:
    """The class of a field that holds a section, or that holds sections by name."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(section_in, typing.get_args(annotation))), None)


def holds_sections_by_name(field: FieldInfo) -> bool:
    return typing.get_origin(field.annotation) is dict and section_in(field.annotation) is not None
