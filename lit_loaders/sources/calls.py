"""Explicit calls of source classes. Discovery returns these, and error messages print them for the user to paste."""

import re
from dataclasses import dataclass, field
from typing import Any

from lit_loaders import _compat
from lit_loaders._base.notices import Notice

# A string that Hydra reads as itself without quotes.
_BARE_WORD = re.compile(r"(?!null$|true$|false$|inf$|nan$)[a-z_]\w*", re.IGNORECASE | re.ASCII)
# Any backslashes, and then a double quote or the end of the string.
_BACKSLASHES_BEFORE_QUOTE = re.compile(r'(\\*)("|$)')


@dataclass(frozen=True)
class SourceCall:
    """A call that opens data, such as `FolderSource("pets/train", ignore=["masks"])`.

    Attributes:
        kind: The name of the source's class. It is empty if the path alone is enough.
        path: The first argument. It is None for a table in memory.
        options: The keyword arguments, without `storage_options`.
    """

    kind: str
    path: str | None
    options: dict[str, Any] = field(default_factory=dict)

    def python(self, has_storage_options: bool) -> str:
        """The call as Python code. Storage options may be secret, so it refers to them by name."""
        path = "table" if self.path is None else repr(self.path)
        if not self.kind:
            return path
        arguments = [path]
        for name, value in self.options.items():
            arguments.append(f"{name}={value!r}")
        if has_storage_options:
            arguments.append("storage_options=storage_options")
        return f"{self.kind}({', '.join(arguments)})"

    def override(self, has_storage_options: bool) -> str:
        """The call as the value of a Hydra override. It refers to the DataModule's storage options."""
        if not self.kind:
            return _hydra_value(self.path)
        path_argument = "manifest" if self.kind == "ManifestSource" else "path"
        arguments = {path_argument: self.path} | self.options
        entries = [f"_target_:lit_loaders.{self.kind}", *_hydra_entries(arguments)]
        if has_storage_options:
            entries.append("storage_options:${..storage_options}")
        return "{" + ",".join(entries) + "}"


@dataclass(frozen=True)
class Part:
    """The data of one split, as discovery found it in a folder or an archive.

    Attributes:
        call: The call that opens it.
        guesses: The decisions that discovery made, for `describe`.
        left_out: The folders that were passed over.
        classes: The names of its class folders, if its labels come from those.
        notices: Warnings about the layout.
    """

    call: SourceCall
    guesses: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_compat.upgrade_source_state(state))


def _hydra_value(value: Any) -> str:
    """A value in the syntax of Hydra's overrides."""
    if value is None:
        return "null"
    if isinstance(value, dict):
        return "{" + ",".join(_hydra_entries(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_hydra_value(member) for member in value) + "]"
    if isinstance(value, str):
        return hydra_string(value)
    return str(value).lower()


def _hydra_entries(mapping: dict[Any, Any]) -> list[str]:
    return [f"{key}:{_hydra_value(value)}" for key, value in mapping.items()]


def hydra_string(text: str) -> str:
    """A text in the form in which an override gives just that text."""
    if _BARE_WORD.fullmatch(text):
        return text
    escaped = _BACKSLASHES_BEFORE_QUOTE.sub(_escape_before_quote, text)
    escaped = escaped.replace("${", "\\${")  # else it would be an interpolation
    return f'"{escaped}"'


def _escape_before_quote(match: re.Match[str]) -> str:
    """In Hydra's quotes, backslashes are special only before a quote, which may be the closing one."""
    backslashes: str = match[1]
    quote = match[2]
    doubled = backslashes + backslashes
    if quote:
        return f'{doubled}\\"'
    return doubled
