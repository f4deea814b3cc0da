"""A DataModule's arguments as Lightning hyperparameters: shown, logged, saved, and used to make it again."""

import os
from collections.abc import Iterable, MutableMapping
from typing import IO, Any

import torch
from lightning.fabric.utilities.data import AttributeDict
from typing_extensions import Self

from lit_loaders._base.notices import Notice
from lit_loaders._base.serialization import plain_values, without_secrets
from lit_loaders._base.text import listing
from lit_loaders.datamodules import checkpoints, lightning
from lit_loaders.datamodules.both_packages import LightningDataModule
from lit_loaders.datamodules.saved_arguments import SavedArguments, constructor_call, store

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


class HyperparametersBase(LightningDataModule):
    """The base of ImageDataModule that gives Lightning its arguments, as plain values and without credentials.

    A subclass that calls `save_hyperparameters` finds in `hparams` just what it saved. Checkpoints and logs get both.
    """

    _saves_own = False
    _defaulted: frozenset[str] = frozenset()  # see defaults.py
    # A shard is one process's own, so it is never saved.
    _ignored = frozenset({"shard"})

    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__()
        self._log_hyperparams = not self._saves_own
        self._initial = plain_values(arguments)
        self._call = store({name: value for name, value in (constructor_call(self) or {}).items() if name in arguments})

    def _arguments(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore_later(self, state: dict[str, Any], overridden: Iterable[str]) -> None:
        raise NotImplementedError

    @property
    def hparams(self) -> MutableMapping[str, Any]:
        """The arguments that are plain values, as they are now. Assigning to one sets the argument."""
        if lightning.is_saving_checkpoint():
            record = self._saved()
            return without_secrets(super().hparams, self._secrets()) if record is None else record.hparams()
        own = super().hparams
        return (
            own
            if self._saves_own or "_initial" not in vars(self)
            else _WriteThrough(plain_values(self._arguments()) | dict(own), self._write)
        )

    @property
    def hparams_initial(self) -> AttributeDict:
        """What loggers record. A name that the model has with another value gets the prefix "data."."""
        found = plain_values(super().hparams_initial, list, self._secrets(), fallback=str)
        if not lightning.has_trained(self.trainer):  # MLflow refuses a second value within one run
            arguments = plain_values(self._kept(self._arguments()), list)
            found = arguments | found | {name: arguments[name] for name in self._changed() & arguments.keys()}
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
        record = SavedArguments(**state["arguments"]) if state.get("arguments") else None
        if record:
            record = record if hparams_file is None else record.updated(checkpoint[_KEY])
            checkpoint[_KEY] = record.for_constructor(cls, cls.__qualname__ in checkpoint, kwargs, weights_only)
        data: Self = lightning.construct(cls, checkpoint, kwargs)
        if record:
            for name, value in record.to_assign(data._arguments(), kwargs, data._changed()).items():
                setattr(data, name, value)
            data._defaulted = frozenset(state.get("defaulted", ())).difference(kwargs, record.changed)
            if lost := record.lost(data._arguments(), kwargs):
                Notice.warning(
                    "arguments-not-saved", f"A checkpoint cannot hold {listing(lost)}. Pass them to this call."
                ).emit()
        if state:
            data._restore_later(state, kwargs)
        return data

    def remove_ignored_hparams(self, ignore_list: list[str]) -> None:
        """Leaves arguments out of checkpoints and logs. `save_hyperparameters(ignore=...)` calls this.

        Args:
            ignore_list: The names of the arguments.
        """
        self._ignored = self._ignored.union(ignore_list)
        for name in ignore_list:
            super().hparams.pop(name, None)

    def _state_for_checkpoint(self) -> dict[str, Any]:
        """The arguments, for Lightning only: otherwise a state is the same whatever the workers or the cache."""
        record = self._saved() if lightning.is_collecting_state() else None
        return {"arguments": vars(record), "defaulted": sorted(self._defaulted)} if record else {}

    def _saved(self) -> SavedArguments | None:
        """None where a subclass has saved one config object, which Lightning passes back to it whole."""
        own = super().hparams
        if not isinstance(own, dict) or getattr(self, "_hparams_name", None) not in (None, "kwargs"):
            return None
        call = self._kept(self._call) | store(own, self._secrets(), may_pickle=True)
        return SavedArguments(store(self._kept(self._arguments())), call, list(own), sorted(self._changed()))

    def _kept(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in self._ignored}

    def _changed(self) -> set[str]:
        """The plain arguments that have been given another value since the base class's constructor ran."""
        now = plain_values(self._arguments())
        return {name for name, value in now.items() if self._initial.get(name, [value]) != value}

    def _secrets(self) -> object:
        return self._arguments()["storage_options"]

    def _write(self, name: str, value: Any) -> None:
        # A constructor that writes to hparams only means to record its own arguments there.
        if name in self._arguments() and constructor_call(self) is None:
            super().hparams.pop(name, None)
            setattr(self, name, value)
        else:
            super().hparams[name] = value

    def _set_hparams(self, hp: Any) -> None:
        self._saves_own = True
        super()._set_hparams(hp)
