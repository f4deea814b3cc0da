"""Explicit calls of sources, which are the result of discovery."""

import re
from dataclasses import dataclass, field
from typing import Any

from lit_loaders import _compat
from lit_loaders._base.notices import Notice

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

    `classes` are the names of its class folders, if it is read by those. `notices` are shown as warnings.
    """

    call: SourceCall
    guesses: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_compat.upgrade_source_state(state))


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
