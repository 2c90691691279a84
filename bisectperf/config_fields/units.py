"""Values as people write them: 512M, 2GiB, 15m, 5%, ~/linux."""

from __future__ import annotations

import re
import typing
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, WithJsonSchema
from pydantic.fields import FieldInfo

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_PARTS_OF_A_SECOND = {"m": 1e-3, "u": 1e-6, "\u00b5": 1e-6, "\u03bc": 1e-6, "n": 1e-9, "p": 1e-12}
_PARTS_OF_A_SECOND |= {"": 1.0, "milli": 1e-3, "micro": 1e-6, "nano": 1e-9}
# The units of time in a config, in the arguments of a benchmark and in its output.
SECONDS = {
    **{
        part + name: size
        for part, size in _PARTS_OF_A_SECOND.items()
        for name in ("s", "sec", "secs", "second", "seconds")
    },
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}


def parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(rf"{_NUMBER}\s*([kmgt])(?:i?b)?", value.strip(), re.IGNORECASE)
    if not match:
        raise ValueError("expected a size with its unit, such as 512M or 2GiB")
    return int(float(match[1]) * 1024 ** (1 + "kmgt".index(match[2].lower())))


def size_text(size_bytes: int) -> str:
    """As `parse_size` reads it, and without rounding."""
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if not size_bytes % (1 << shift):
            return f"{size_bytes >> shift} {unit}"
    return f"{size_bytes / 1024:.10f} KiB"


def is_size(field: FieldInfo, value: Any) -> bool:
    """Whether the value of this field is a number of bytes."""
    is_bytes = _READ_SIZE in field.metadata or Bytes in typing.get_args(field.annotation)
    return is_bytes and isinstance(value, int)


def _duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    parts = re.findall(rf"{_NUMBER}\s*([a-z]+)", text)
    if not re.fullmatch(rf"({_NUMBER}\s*[a-z]+\s*)+", text) or any(unit not in SECONDS for _, unit in parts):
        raise ValueError("expected a time such as 90s, 15m or 1h30m")
    return sum(float(number) * SECONDS[unit] for number, unit in parts)


def _fraction(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip()
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        number = -1.0
    if not 0 < number < 1:
        raise ValueError("expected a fraction between 0 and 1, such as 0.05 or 5%")
    return round(number, 12)


def resolve_path(path: str | Path, folder: Path) -> Path:
    try:
        return (folder / Path(path).expanduser()).absolute()
    except RuntimeError as error:
        raise ValueError("there is no such user's home folder") from error


def _path(value: Path, info: ValidationInfo) -> Path:
    return resolve_path(value, info.context["folder"] if info.context else Path.cwd())


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


T = TypeVar("T")
_READ_SIZE = BeforeValidator(parse_size)
Bytes = Annotated[int, Field(gt=0), _READ_SIZE, WithJsonSchema({"type": "string"})]
Seconds = Annotated[
    float, Field(gt=0, le=366 * 86400), BeforeValidator(_duration), WithJsonSchema({"type": "string"})
]
Delay = Annotated[float, Field(ge=0, le=60), BeforeValidator(_duration), WithJsonSchema({"type": "string"})]
Fraction = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_fraction), WithJsonSchema({"type": "string"})]
FilePath = Annotated[Path, AfterValidator(_path)]  # relative to the config file
Many = Annotated[tuple[T, ...], BeforeValidator(_listed)]  # a list, or a single item without brackets
