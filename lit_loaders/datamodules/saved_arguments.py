"""The record of a DataModule's arguments in a checkpoint, from which its constructor call can be repeated."""

import dataclasses
import inspect
import io
import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import torch

from lit_loaders._base.serialization import SECRET_ARGUMENT, from_plain, plain_values, reveals_secret

# The forms in which a value is stored. Checkpoints hold these strings.
_PLAIN = "plain"
_PATH = "path"
_PICKLE = "pickle"
_LOST = "lost"  # the value cannot be saved

# A value's form and contents. A NamedTuple would keep the checkpoint from loading weights-only.
StoredValue = tuple[str, Any]
StoredValues = dict[str, StoredValue]


def store(values: Mapping[str, Any], secrets: object = None, *, may_pickle: bool = False) -> StoredValues:
    """Converts values to the form in which a checkpoint holds them. Any that would reveal `secrets` are lost."""
    plain = plain_values(values, secrets=secrets)
    stored: StoredValues = {}
    for name, value in values.items():
        if name in plain:
            form = _PATH if isinstance(value, os.PathLike) else _PLAIN
            stored[name] = (form, plain[name])
        elif may_pickle and name != SECRET_ARGUMENT:
            stored[name] = _store_as_pickle(value, secrets)
        else:
            stored[name] = (_LOST, None)
    return stored


def shown_form(stored: StoredValue) -> Any:
    """A stored value if it is plain, and otherwise a stand-in for messages."""
    form, contents = stored
    return contents if form in (_PLAIN, _PATH) else "an object"


def _store_as_pickle(value: object, secrets: object) -> StoredValue:
    """Pickles a value into bytes, so that the checkpoint itself still loads weights-only."""
    stream = io.BytesIO()
    try:
        torch.save(value, stream)
    except Exception:  # a lambda, or an open file
        return (_LOST, None)
    text = stream.getvalue().decode("latin-1")
    if SECRET_ARGUMENT in text or reveals_secret(text, secrets):
        return (_LOST, None)
    return (_PICKLE, stream.getvalue())


def _load(form: str, contents: Any, weights_only: bool | None = None) -> Any:
    if form == _PICKLE:
        return torch.load(io.BytesIO(contents), "cpu", weights_only=weights_only)
    if form == _PATH:
        return Path(contents)
    return from_plain(contents)


def _with_replacements(stored: StoredValues, replacements: StoredValues) -> StoredValues:
    return {name: replacements.get(name, value) for name, value in stored.items()}


@dataclasses.dataclass(frozen=True)
class SavedArguments:
    """A DataModule's arguments, and the call of its class that led to them. Checkpoints hold the fields by name.

    The two differ for a subclass, which may derive the arguments from those of its own constructor.

    Attributes:
        arguments: ImageDataModule's arguments, as they were when the checkpoint was saved.
        call: The arguments that the outermost constructor was called with.
        own: The names that a subclass saved with `save_hyperparameters`.
        changed: The names of the arguments that were assigned after ImageDataModule's constructor had run.
    """

    arguments: StoredValues
    call: StoredValues
    own: list[str]
    changed: list[str]

    def hparams(self) -> dict[str, Any]:
        """The record as Lightning's hyperparameters, for people and tools to read."""
        stored = dict(self.arguments)
        for name in self.own:
            if name not in self.changed:
                stored[name] = self.call[name]
        return {name: contents for name, (form, contents) in stored.items() if form in (_PLAIN, _PATH)}

    def edits_in(self, hparams: Mapping[str, Any]) -> dict[str, Any]:
        """The entries of a hyperparameter file that differ from this record's."""
        saved = plain_values(self.hparams(), list)
        return {name: value for name, value in hparams.items() if name in saved and value != saved[name]}

    def with_edits(self, edits: Mapping[str, Any]) -> "SavedArguments":
        """A copy of the record with some values replaced."""
        replacements = store(edits)
        not_in_call = replacements.keys() - self.call.keys()
        return SavedArguments(
            arguments=_with_replacements(self.arguments, replacements),
            call=_with_replacements(self.call, replacements),
            own=self.own,
            changed=[*self.changed, *not_in_call],
        )

    def for_constructor(
        self, datamodule_class: type, overrides: Container[str], *, is_same_class: bool, weights_only: bool | None
    ) -> dict[str, Any]:
        """The arguments to call a class with, apart from those in `overrides`.

        A subclass's **kwargs get only the names that they got before, since the subclass may set the others itself.
        """
        parameters = inspect.signature(datamodule_class.__init__).parameters  # type: ignore[misc]
        stored = self.call | self.arguments
        if is_same_class:
            stored |= self.call

        arguments = {}
        for name, (form, contents) in stored.items():
            is_accepted = name in parameters or name in self.call
            if is_accepted and name not in overrides and form != _LOST:
                arguments[name] = _load(form, contents, weights_only)
        return arguments

    def to_assign(
        self, current: Mapping[str, Any], overrides: Mapping[str, Any], assigned_by_constructor: set[str]
    ) -> dict[str, Any]:
        """The saved arguments that differ from the `current` ones of a new instance, and so have to be assigned."""
        names = self.arguments.keys() & current.keys()
        if overrides:
            # A subclass may derive any argument from an override, so only later assignments are repeated.
            names &= set(self.changed) - assigned_by_constructor - overrides.keys()

        assignments = {}
        current_stored = store({name: current[name] for name in names})
        for name, (current_form, current_contents) in current_stored.items():
            form, contents = self.arguments[name]
            if _LOST not in (form, current_form) and contents != current_contents:
                assignments[name] = _load(form, contents)
        return assignments

    def still_missing(self, current: Mapping[str, Any], overrides: Container[str]) -> list[str]:
        """The names of the arguments that could not be saved, and that a new instance has not got in another way."""
        lost = [name for name, (form, _) in (self.arguments | self.call).items() if form == _LOST]
        # A lost value was not plain, so an instance that has a plain one, such as None, has not got it back.
        plain = plain_values({name: current.get(name) for name in lost})
        # The classes are in the DataModule's state as well.
        return [name for name in plain if name not in overrides and name != "classes"]
