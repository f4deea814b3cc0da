"""Shows, logs and saves a DataModule's arguments as Lightning hyperparameters, and loads it from a checkpoint."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import IO, Any, ClassVar

import torch
from lightning.fabric.utilities.data import AttributeDict
from typing_extensions import Self

from lit_loaders._base.notices import Notice
from lit_loaders._base.serialization import plain_values, without_secrets
from lit_loaders._base.text import format_list
from lit_loaders.datamodules import checkpoints, lightning
from lit_loaders.datamodules.saved_arguments import SavedArguments, shown_form, store
from lit_loaders.engine.config import USUAL_VALUES
from lit_loaders.engine.trainer_state import has_trained

# A hyperparameter is logged with this prefix if the model has another value under the same name.
_LOGGED_PREFIX = "data."


class _WriteThroughDict(AttributeDict):
    """A copy of a DataModule's hyperparameters that passes each assignment on to `write`."""

    def __init__(self, values: dict[str, Any], write: Callable[[str, Any], None]) -> None:
        super().__init__(values)
        object.__setattr__(self, "_write", write)  # AttributeDict would make it an item

    def __reduce__(self) -> tuple[Any, ...]:
        return AttributeDict, (dict(self),)

    def __setitem__(self, name: str, value: Any) -> None:
        self._write(name, value)
        super().__setitem__(name, value)

    def update(self, *mappings: Any, **values: Any) -> None:
        for name, value in dict(*mappings, **values).items():
            self[name] = value


class HyperparametersBase(lightning.HparamsObserver):
    """The base of ImageDataModule that gives Lightning its arguments, as plain values and without credentials.

    A subclass that calls `save_hyperparameters` finds only the values that it saved in `hparams`. Checkpoints and logs
    get those as well as the arguments.
    """

    # The value of each argument that may be left out, while it is not given. See defaults.py.
    _usual_values: ClassVar[Mapping[str, Any]] = USUAL_VALUES
    # The names of those that are not given.
    _defaulted: frozenset[str] = frozenset()
    # The names of all arguments that were passed to the constructor or assigned since.
    _given: frozenset[str] = frozenset()
    # The arguments that are neither saved nor logged. A shard belongs to one process.
    _ignored = frozenset({"shard"})

    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__()
        self._initial = plain_values(arguments)
        outermost_call = lightning.constructor_call(self) or {}
        self._call = store({name: value for name, value in outermost_call.items() if name in arguments})

    def _arguments(self) -> dict[str, Any]:
        """The present value of each argument."""
        raise NotImplementedError

    def _restore_later(self, state: dict[str, Any], overridden: Iterable[str]) -> None:
        """Restores a checkpoint's state without reading any data."""
        raise NotImplementedError

    @property
    def hparams(self) -> MutableMapping[str, Any]:
        """The present value of each argument that is a plain value. Assigning to one sets the argument."""
        subclass_hparams = super().hparams
        if lightning.is_collecting_hparams():
            if self._has_saved_config_object():
                safe_config: MutableMapping[str, Any] = without_secrets(subclass_hparams, self._secrets())
                return safe_config
            return self._saved_arguments().hparams()

        is_constructed = hasattr(self, "_initial")
        if self._has_called_save_hyperparameters or not is_constructed:
            return subclass_hparams
        values = plain_values(self._arguments()) | dict(subclass_hparams)
        return _WriteThroughDict(values, self._write_hparam)

    @property
    def hparams_initial(self) -> AttributeDict:
        """The hyperparameters that loggers record. One that the model has with another value has the prefix "data."."""
        logged = plain_values(super().hparams_initial, list, self._secrets(), fallback=str)
        if not has_trained(self.trainer):  # MLflow refuses a second value within one run
            arguments = plain_values(self._without_ignored(self._arguments()), list)
            logged = arguments | logged
            for name in self._changed_arguments() & arguments.keys():
                logged[name] = arguments[name]

        model = getattr(self.trainer, "lightning_module", None)
        for name in _conflicting_names(logged, getattr(model, "hparams_initial", {})):
            logged[_LOGGED_PREFIX + name] = logged.pop(name)
        return AttributeDict(logged)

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
        hparams_key = cls.CHECKPOINT_HYPER_PARAMS_KEY
        checkpoint = lightning.read_checkpoint(checkpoint_path, map_location=map_location, weights_only=weights_only)
        if hparams_file is not None:
            checkpoint[hparams_key] = _without_prefixes(lightning.read_hparams_file(hparams_file))
        state = checkpoints.find_state(checkpoint) or {}

        datamodule: Self
        if state.get("arguments"):
            saved = SavedArguments(**state["arguments"])
            edits = {} if hparams_file is None else saved.edits_in(checkpoint[hparams_key])
            saved = saved.with_edits(edits)
            checkpoint[hparams_key] = saved.for_constructor(
                cls, kwargs, is_same_class=cls.__qualname__ in checkpoint, weights_only=weights_only
            )
            datamodule = lightning.construct(cls, checkpoint, kwargs)
            datamodule._restore_arguments(saved, kwargs)
            datamodule._restore_defaulted(state.get("defaulted", ()), edits | kwargs)
        else:
            datamodule = lightning.construct(cls, checkpoint, kwargs)

        if state:
            datamodule._restore_later(state, kwargs)
        return datamodule

    def remove_ignored_hparams(self, ignore_list: list[str]) -> None:
        """Leaves arguments out of checkpoints and logs. `save_hyperparameters(ignore=...)` calls this.

        Args:
            ignore_list: The names of the arguments.
        """
        self._ignored = self._ignored.union(ignore_list)
        for name in ignore_list:
            super().hparams.pop(name, None)

    def _restore_arguments(self, saved: SavedArguments, overrides: Mapping[str, Any]) -> None:
        """Assigns the saved arguments that the constructor has not restored, and warns of those that were lost."""
        assignments = saved.to_assign(self._arguments(), overrides, self._changed_arguments())
        for name, value in assignments.items():
            setattr(self, name, value)

        missing = saved.still_missing(self._arguments(), overrides)
        if missing:
            message = f"A checkpoint cannot hold {format_list(missing)}. Pass them to this call."
            Notice.warning("arguments-not-saved", message).emit()

    def _restore_defaulted(self, saved_names: Iterable[str], overrides: Mapping[str, Any]) -> None:
        """Restores the names that were not given. The constructor got a value for each, and took it as given."""
        reset_names = {name for name, value in overrides.items() if value is None} & self._defaulted
        self._defaulted = frozenset(saved_names).difference(overrides).union(reset_names)

    def _state_for_checkpoint(self) -> dict[str, Any]:
        """The arguments, as a part of `state_dict`.

        Only Lightning gets them. For any other caller, a state is the same whatever the workers or the cache.
        """
        if not lightning.is_collecting_state() or self._has_saved_config_object():
            return {}
        return {"arguments": vars(self._saved_arguments()), "defaulted": sorted(self._defaulted)}

    def _saved_arguments(self) -> SavedArguments:
        subclass_hparams = super().hparams
        return SavedArguments(
            arguments=store(self._without_ignored(self._arguments())),
            call=self._without_ignored(self._call) | store(subclass_hparams, self._secrets(), may_pickle=True),
            own=list(subclass_hparams),
            changed=sorted(self._changed_arguments()),
        )

    def _without_ignored(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in self._ignored}

    def _changed_arguments(self) -> set[str]:
        """The names of the plain arguments that have got another value since ImageDataModule's constructor ran."""
        current = plain_values(self._arguments())
        return {name for name, value in current.items() if name not in self._initial or self._initial[name] != value}

    def _own_values(self) -> dict[str, Any]:
        """A subclass's own parameters and hparams that have an argument's name, and have not set that argument."""
        arguments = self._arguments()
        parameters = {name: shown_form(stored) for name, stored in self._call.items()}
        started_with = {name for name, value in plain_values(parameters).items() if self._initial.get(name) == value}
        values = {name: value for name, value in parameters.items() if name not in self._given | started_with}
        initial = plain_values(super().hparams_initial, list)
        for name, value in plain_values(super().hparams, list).items():
            is_edited = name in initial and value != initial[name] and name not in self._changed_arguments()
            if name in arguments and (is_edited or name not in self._given):
                values[name] = value
        return values

    def _secrets(self) -> object:
        return self._arguments()["storage_options"]

    def _write_hparam(self, name: str, value: Any) -> None:
        # A constructor that writes to hparams only means to record its own arguments there.
        if name in self._arguments() and lightning.constructor_call(self) is None:
            super().hparams.pop(name, None)
            setattr(self, name, value)
        else:
            super().hparams[name] = value

    def _on_arguments_saved(self) -> None:
        """Puts the usual value into `hparams` for each None that a config passed through a subclass's **kwargs."""
        subclass_hparams = super().hparams
        # The subclass may mean anything by None in a parameter of its own.
        subclass_parameters = inspect.signature(type(self).__init__).parameters
        for name, usual_value in self._usual_values.items():
            is_none = name in subclass_hparams and subclass_hparams[name] is None
            if is_none and name not in subclass_parameters:
                subclass_hparams[name] = usual_value


def _conflicting_names(hparams: Mapping[str, Any], model_hparams: Mapping[str, Any]) -> list[str]:
    """The names that the model has with another value or type. Lightning would refuse to log either value."""
    conflicts = []
    for name, value in hparams.items():
        if name not in model_hparams or name == "_class_path":
            continue
        model_value = model_hparams[name]
        if type(model_value) is not type(value) or model_value != value:
            conflicts.append(name)
    return conflicts


def _without_prefixes(logged: Mapping[str, Any]) -> dict[str, Any]:
    """Logged hyperparameters under their own names. One that had the prefix replaces the model's of that name."""
    hparams = {name: value for name, value in logged.items() if not name.startswith(_LOGGED_PREFIX)}
    for name, value in logged.items():
        if name.startswith(_LOGGED_PREFIX):
            hparams[name.removeprefix(_LOGGED_PREFIX)] = value
    return hparams
