"""A way to read data, as a call, and the refusal that prints the call and the overrides for each of several."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lit_loaders.errors import DataError, printable

MOST_CHOICES = 12
_BARE_WORD = re.compile(r"(?!null$|true$|false$|inf$|nan$)[a-z_]\w*", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class SourceCall:
    """A call that opens data: a source's class by name, its path and its options. With no `kind` it is the path."""

    kind: str
    path: str | None
    options: dict[str, Any] = field(default_factory=dict)

    def python(self, has_storage_options: bool) -> str:
        arguments = ["table" if self.path is None else repr(self.path)]
        if not self.kind:
            return arguments[0]
        arguments += [f"{name}={value!r}" for name, value in self.options.items()]
        return f"{self.kind}({', '.join(arguments + ['storage_options=storage_options'] * has_storage_options)})"

    def override(self, has_storage_options: bool) -> str:
        if not self.kind:
            return _in_hydra(self.path)
        fields = {"manifest" if self.kind == "ManifestSource" else "path": self.path} | self.options
        secrets = ",storage_options:${..storage_options}" if has_storage_options else ""
        return f"{{_target_:lit_loaders.{self.kind},{_in_hydra(fields)[1:-1]}{secrets}}}"


@dataclass(frozen=True)
class Part:
    """The data of one split: the `call` that opens it, what was guessed, and which folders were passed over.

    `classes` are the names of its class folders, if it is read by those. `notes` become warnings.
    """

    call: SourceCall
    guesses: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


# The DataModule's arguments for one way of reading the data: `root`, or some of the splits.
Choice = Mapping[str, SourceCall]


class OptionError(DataError):
    """An error that any one of `options` would settle. Each is some arguments of the source that is being opened."""

    def __init__(self, message: str, options: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.options = list(options)


class ChoiceError(DataError):
    """An error for data that only the user can tell how to read. The likeliest of the `choices` comes first."""

    def __init__(self, reason: str, choices: Sequence[Choice] = (), has_storage_options: bool = False) -> None:
        self.reason, self.choices, self._has_storage_options = reason, list(choices), has_storage_options
        lines = [reason]
        if choices:
            lines.append(
                "Use one of these calls, or its overrides:" if choices[1:] else "Use this call, or its overrides:"
            )
        for choice in choices[:MOST_CHOICES]:
            lines += ["", *map(printable, self._lines(choice))]
        super().__init__("\n".join(lines))

    def for_split(self, split: str) -> "ChoiceError":
        """The same error, for a path that was given as this split."""
        choices = [{split: next(iter(one.values()))} if one.keys() != {"root"} else one for one in self.choices]
        return ChoiceError(self.reason, choices, self._has_storage_options)

    def _lines(self, choice: Choice) -> list[str]:
        secret = self._has_storage_options
        arguments = [f"{name}={call.python(secret)}" for name, call in choice.items()]
        python = f"  ImageDataModule({', '.join(arguments + ['storage_options=storage_options'] * secret)})"
        if any(call.path is None for call in choice.values()):
            return [python]
        words = [f"data.{name}={call.override(secret)}" for name, call in choice.items()]
        words.insert(0, "data.train=null" if "root" in choice else "data.root=null")
        return [python, f"    {' '.join(map(shlex.quote, words))}"]


def _in_hydra(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_in_hydra(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_in_hydra, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    # In Hydra's quotes, backslashes are special only before a quote.
    escaped = re.sub(r'(\\*)("|$)', lambda found: found[1] * 2 + ("\\" if found[2] else "") + found[2], value)
    return value if _BARE_WORD.fullmatch(value) else '"' + escaped.replace("${", "\\${") + '"'
