"""A DataModule's arguments as Lightning hyperparameters: shown, logged, saved, and used to make it again."""

import inspect
import os
import sys
import warnings
from collections.abc import MutableMapping
from typing import IO, Any, Self

import torch
from lightning.fabric.utilities.data import AttributeDict
from lightning.pytorch import LightningDataModule

import lit_loaders.plain as plain
from lit_loaders.datamodules import checkpoints, lightning
from lit_loaders.errors import listing

_KEY = LightningDataModule.CHECKPOINT_HYPER_PARAMS_KEY


class _WriteThrough(AttributeDict):
    """A copy of a DataModule's hyperparameters that passes each assignment on to `write`."""

    def __init__(self, values: dict[str, Any], write: Any) -> None:
        super().__init__(values)
        vars(self)["_write"] = write

    def __reduce__(self) -> tuple[Any, ...]:
        return AttributeDict, (dict(self),)

    def __setitem__(self, name: str, value: Any) -> None:
        self._write(name, value)
        super().__setitem__(name, value)

    def update(self, *mappings: Any, **values: Any) -> None:
        for name, value in dict(*mappings, **values).items():
            self[name] = value


class SavesArguments(LightningDataModule):
    """The base of ImageDataModule that gives Lightning its arguments, as plain values and without credentials.

    A subclass that calls `save_hyperparameters` finds in `hparams` just what it saved. Checkpoints and logs get both.
    """

    _saves_own = False
    _ignored: frozenset[str] = frozenset()

    def __init__(self) -> None:
        super().__init__()
        self._log_hyperparams = not self._saves_own
        # A subclass's **kwargs may only be given again what they were given at first: it may set the rest itself.
        self._keywords: list[str] = []
        frame: Any = sys._getframe(1)
        while frame and frame.f_code.co_name == "__init__":
            call = inspect.getargvalues(frame)
            if call.keywords and any(value is self for value in call.locals.values()):
                self._keywords = [
                    *call.locals[call.keywords],
                    *["root"][: len(call.locals.get(call.varargs or "", ()))],
                ]
            frame = frame.f_back

    def _arguments(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore_later(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    @property
    def hparams(self) -> MutableMapping[str, Any]:
        """The arguments that are plain values, as they are now. Assigning to one sets the argument."""
        if lightning.is_saving_checkpoint():
            return self._saved_arguments()[0]
        own = super().hparams
        return own if self._saves_own else _WriteThrough(plain.members(self._arguments()) | dict(own), self._write)

    @property
    def hparams_initial(self) -> AttributeDict:
        """What loggers record. A name that the model has with another value gets the prefix "data."."""
        found = plain.members(self._not_ignored(), list) | plain.members(super().hparams_initial, list, fallback=str)
        model = getattr(getattr(self.trainer, "lightning_module", None), "hparams_initial", {})
        for name in found.keys() & model.keys() - {"_class_path"}:  # Lightning would refuse to log either
            if type(model[name]) is not type(found[name]) or model[name] != found[name]:
                found[f"data.{name}"] = found.pop(name)
        return AttributeDict(found)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str] | IO[bytes],
        map_location: str | torch.device | None = None,
        hparams_file: str | os.PathLike[str] | None = None,
        weights_only: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """Makes the DataModule of a checkpoint again, with its classes and seed. It reads no data.

        Arguments that are not plain values, such as a Dataset, a function or credentials, are never saved. A warning
        names those that have to be passed again.

        Args:
            checkpoint_path: The checkpoint's path or URL, or an open file.
            map_location: Where torch puts the checkpoint's tensors.
            hparams_file: A .yaml or .csv file whose arguments replace the saved ones.
            weights_only: False allows objects of any class in the checkpoint, which can run code as they load.
            **kwargs: Arguments that replace the saved ones.
        """
        checkpoint = lightning.read_checkpoint(checkpoint_path, map_location, hparams_file, weights_only)
        state = checkpoints.find_state(checkpoint) or {}
        notes, others = state.get("arguments"), {}
        if notes:
            saved = {name: value for name, value in checkpoint[_KEY].items() if name not in kwargs}
            taken = saved.keys() & {*inspect.signature(cls.__init__).parameters, *notes["passed"]}
            checkpoint[_KEY] = plain.restored({name: saved.pop(name) for name in taken}, notes, weights_only)
            others = {name: value for name, value in saved.items() if name not in notes["pickled"]}
        data: Self = lightning.construct(cls, checkpoint, kwargs)
        if notes:
            now = data._arguments()
            # The others were assigned, or set by a subclass, which may derive them from an override.
            for name, value in plain.restored({} if kwargs else others, notes, weights_only).items():
                if name in now and plain.members({name: now[name]}) != {name: others[name]}:
                    setattr(data, name, value)
            if lost := plain.members({name: now.get(name) for name in notes["unsaved"] if name not in kwargs}):
                warnings.warn(f"A checkpoint cannot hold {listing(lost)}. Pass them to this call.", stacklevel=2)
        if state:
            data._restore_later(state)
        return data

    def remove_ignored_hparams(self, ignore_list: list[str]) -> None:
        """Leaves arguments out of checkpoints and logs. `save_hyperparameters(ignore=...)` calls this.

        Args:
            ignore_list: The names of the arguments.
        """
        self._ignored = self._ignored.union(ignore_list)
        for name in ignore_list:
            super().hparams.pop(name, None)

    def _saved_arguments(self) -> tuple[MutableMapping[str, Any], dict[str, list[str]] | None]:
        """The hyperparameters for a checkpoint, and the notes that `load_from_checkpoint` needs beside them."""
        own = super().hparams
        if not isinstance(own, dict) or getattr(self, "_hparams_name", None) not in (None, "kwargs"):
            return plain.without_secrets(own), None  # a subclass's one config, which Lightning passes back whole
        values, notes = plain.saved(self._not_ignored() | own, may_pickle=own)
        unsaved = [name for name in notes["unsaved"] if name != "classes"]  # the state has those
        return values, notes | {"passed": [*self._keywords, *own], "unsaved": unsaved}

    def _not_ignored(self) -> dict[str, Any]:
        return {name: value for name, value in self._arguments().items() if name not in self._ignored}

    def _write(self, name: str, value: Any) -> None:
        if name in self._arguments():
            setattr(self, name, value)
        else:
            super().hparams[name] = value

    def _set_hparams(self, hp: Any) -> None:
        self._saves_own = True
        super()._set_hparams(hp)
