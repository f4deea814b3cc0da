"""The record of an object's arguments in a checkpoint, from which its constructor call can be repeated."""

import contextlib
import dataclasses
import inspect
import io
import os
import sys
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import torch

from lit_loaders._base.serialization import SECRET_ARGUMENT, from_plain, plain_values, reveals_secret

# Each value as (form, contents). The form is "plain", "path", "pickle", or "lost" for one that cannot be saved.
Stored = dict[str, tuple[str, Any]]


def constructor_call(instance: object) -> dict[str, Any] | None:
    """The arguments of the outermost `__init__` that is running on an instance, or None if there is none."""
    frame: Any = sys._getframe(1)
    found = None
    while frame:
        call = inspect.getargvalues(frame) if frame.f_code.co_name == "__init__" else None
        if call and call.args and call.locals.get(call.args[0]) is instance:
            found = {name: call.locals[name] for name in call.args[1:] if name in call.locals}
            # Positional arguments that are only passed on can be nothing but the root.
            found |= dict(zip(["root"], call.locals.get(call.varargs or "", ()), strict=False))
            found |= call.locals.get(call.keywords or "", {})
        frame = frame.f_back
    return found


def store(values: Mapping[str, Any], secrets: object = None, may_pickle: bool = False) -> Stored:
    """Values as a checkpoint holds them. Pickles are bytes, so that the checkpoint itself still loads weights-only."""
    plain, stored = plain_values(values, secrets=secrets), dict.fromkeys(values, ("lost", None))
    found: Stored = {
        name: ("path" if isinstance(values[name], os.PathLike) else "plain", plain[name]) for name in plain
    }
    for name in values.keys() - plain.keys() - {SECRET_ARGUMENT} if may_pickle else ():
        with contextlib.suppress(Exception):  # a lambda, or an open file
            torch.save(values[name], stream := io.BytesIO())
            text = stream.getvalue().decode("latin-1")
            if SECRET_ARGUMENT not in text and not reveals_secret(text, secrets):
                found[name] = "pickle", stream.getvalue()
    return stored | found


def _load(form: str, contents: Any, weights_only: bool | None = None) -> Any:
    if form == "pickle":
        return torch.load(io.BytesIO(contents), "cpu", weights_only=weights_only)
    return Path(contents) if form == "path" else from_plain(contents)


@dataclasses.dataclass(frozen=True)
class SavedArguments:
    """A DataModule's `arguments` as they were, and the `call` of its class that led to them.

    The two differ for a subclass, which may derive one from the other. `own` names what the subclass saved itself,
    and `changed` the arguments that were assigned after the base class's constructor had run.
    """

    arguments: Stored
    call: Stored
    own: list[str]
    changed: list[str]

    def hparams(self) -> dict[str, Any]:
        """The record as Lightning's hyperparameters, for people and tools to read."""
        shown = self.arguments | {name: self.call[name] for name in self.own if name not in self.changed}
        return {name: contents for name, (form, contents) in shown.items() if form in ("plain", "path")}

    def updated(self, values: Mapping[str, Any]) -> "SavedArguments":
        """The record with some values replaced, where they differ from what it shows."""
        shown = plain_values(self.hparams(), list)
        new = store({name: value for name, value in values.items() if name in shown and value != shown[name]})
        arguments, call = (
            {name: new.get(name, old) for name, old in one.items()} for one in (self.arguments, self.call)
        )
        return SavedArguments(arguments, call, self.own, [*self.changed, *new.keys() - call.keys()])

    def for_constructor(
        self, kind: type, same_class: bool, overrides: Container[str], weights_only: bool | None
    ) -> dict[str, Any]:
        """What to pass to `kind`. A subclass's **kwargs get only what they got before, since it may set the rest."""
        named = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
        stored = {
            name: value for name, value in (self.call | self.arguments).items() if name in named or name in self.call
        }
        stored |= self.call if same_class else {}
        kept = {name: value for name, value in stored.items() if name not in overrides and value[0] != "lost"}
        return {name: _load(*value, weights_only) for name, value in kept.items()}

    def to_assign(self, now: Mapping[str, Any], overrides: Mapping[str, Any], assigned: set[str]) -> dict[str, Any]:
        """The saved arguments that a new instance still lacks. `assigned` are those that its constructor assigned.

        A subclass may derive any argument from an override, so with overrides only later changes are repeated.
        """
        names = set(self.changed) - assigned - overrides.keys() if overrides else self.arguments.keys()
        saved = {name: self.arguments[name] for name in names & self.arguments.keys() & now.keys()}
        present = store({name: now[name] for name in saved})
        return {
            name: _load(*value)
            for name, value in saved.items()
            if value[0] != "lost" and value[1] != present[name][1] and present[name][0] != "lost"
        }

    def lost(self, now: Mapping[str, Any], overrides: Container[str]) -> list[str]:
        """The arguments that could not be saved, and that a new instance has not been given in another way."""
        names = [name for name, (form, _) in (self.arguments | self.call).items() if form == "lost"]
        # The classes are in the DataModule's state as well.
        return [
            name
            for name in plain_values({name: now.get(name) for name in names})
            if name not in overrides and name != "classes"
        ]
