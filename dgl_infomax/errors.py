"""The error for invalid input, and messages that name options as keywords in Python and as flags in the command."""

import json
import shlex
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

_DELIMITER = "\ufdd0"  # a Unicode noncharacter, which is reserved for a program's internal use


class Option(NamedTuple):
    """A reference to an option in a message, as in `f"Specify {Option('header', 'yes')}."`."""

    name: str  # the Python keyword
    value: bool | int | float | str | None = None  # the suggested value, if any
    python: str | None = None  # the Python spelling, if it is not a keyword, such as "load_model()"

    def __str__(self) -> str:
        """Serialize the fields, so that an f-string passes them on to `Message`."""
        return _DELIMITER + json.dumps(self, default=str) + _DELIMITER

    def format_keyword(self) -> str:
        return self.python or (f"`{self.name}`" if self.value is None else f"{self.name}={self.value!r}")

    def format_flag(self) -> str:
        flag = "--" + "no-" * (self.value is False) + self.name.replace("_", "-")
        return flag if isinstance(self.value, bool | None) else f"{flag} {shlex.quote(str(self.value))}"


def _parse_option(text: str) -> Option | None:
    with suppress(ValueError):
        match json.loads(text):
            case [str(name), value, str() | None as python]:
                return Option(name, value, python)
    return None


class Message:
    """Text with `Option` references, for an error or a log record. `str` gives the Python wording.

    To embed it in another message, interpolate its `text`, which keeps the references.
    """

    def __init__(self, text: str) -> None:
        first, *others = text.split(_DELIMITER)
        self.text = text
        self.parts: list[str | Option] = [first]
        for part in others:
            if isinstance(self.parts[-1], Option):
                self.parts.append(part)
            elif option := _parse_option(part):
                self.parts.append(option)
            else:  # this delimiter is part of the user's data
                self.parts[-1] += _DELIMITER + part

    @property
    def options(self) -> list[Option]:
        return [part for part in self.parts if isinstance(part, Option)]

    def __str__(self) -> str:
        return "".join(part if isinstance(part, str) else part.format_keyword() for part in self.parts)

    def format_for_command(self) -> str:
        return "".join(part if isinstance(part, str) else part.format_flag() for part in self.parts)


class InputError(Message, ValueError):
    """Invalid input or settings. The message names the file or option, the cause and the fix.

    `options` lists the options that it refers to. The command prints them as flags, and exits with status 2.
    """

    def __init__(self, text: str) -> None:
        Message.__init__(self, text)
        ValueError.__init__(self, str(self))


def format_items(items: Collection[Any], limit: int = 5) -> str:
    """Return the first `limit` of `items`, quoted, and the count of the others."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(repr(str(item)[:60]) for item in islice(items, limit)) + rest


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` is a failed allocation: torch raises RuntimeError, and the system OSError."""
    return isinstance(error, MemoryError) or "allocate memory" in str(error) or "out of memory" in str(error)
