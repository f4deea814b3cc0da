"""A DataLoader with torch's interface and this package's workers, and a helper that puts it into Accelerate's."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from torch.utils import data

from lit_loaders._base.errors import UsageTypeError
from lit_loaders._base.notices import Notice
from lit_loaders.engine.dataloader.iterator import DataLoaderIterator, DataLoaderRunner

SampleT = TypeVar("SampleT", covariant=True)
PreparedT = TypeVar("PreparedT")

_TORCH_SIGNATURE = inspect.signature(data.DataLoader.__init__)
_STATE_METHODS = ("state_dict", "load_state_dict")
# A batch sampler stands for all of these.
_SAMPLING_ARGUMENTS = ("batch_size", "shuffle", "sampler", "drop_last")


class DataLoader(data.DataLoader[SampleT]):
    """A `torch.utils.data.DataLoader` with the same arguments and the same batches, which loads them faster.

    JPEGs are decoded and augmented in the native kernel. All of a process's loaders share their workers. A worker that
    crashes or hangs is replaced, and errors name the sample. An IterableDataset runs as it does in torch.
    """

    if not TYPE_CHECKING:  # a type checker sees torch's own signature

        def __init__(self, *args, **kwargs):
            # Lightning may have wrapped torch's constructor, and can replace only arguments that are passed by name.
            positional = _TORCH_SIGNATURE.bind_partial(self, *args).arguments
            del positional["self"]
            super().__init__(**positional, **kwargs)
            self._start_runner()

        __init__.__signature__ = _TORCH_SIGNATURE

    def __iter__(self) -> Any:
        if not self._runner.can_serve(self):
            return super().__iter__()
        return DataLoaderIterator(self, self._runner, is_whole_pass=type(self).__iter__ is DataLoader.__iter__)

    def state_dict(self) -> dict[str, Any]:
        """The position in the latest pass, and the states of the generators that the order depends on."""
        return self._runner.position.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position. It restores the sampler's epoch and those generators.

        Args:
            state_dict: A result of `state_dict`.
        """
        self._runner.position.load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        """The attributes of a copy, which has no workers and has made no pass."""
        return {name: value for name, value in vars(self).items() if name not in ("_runner", *_STATE_METHODS)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_runner()

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning ends a DataLoader's persistent workers in this way.
        if name == "_iterator" and value is None and hasattr(self, "_runner"):
            self._runner.persistent_workers = None
        super().__setattr__(name, value)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate asks this before it puts a DataLoader of torch's in this one's place."""
        text = (
            "Accelerate replaces lit_loaders.DataLoader with torch's, which is correct but slower. Give prepare() "
            "torch's DataLoader, and pass the result through lit_loaders.accelerated()."
        )
        Notice.warning("replaced-by-accelerate", text).emit()
        return False

    def _start_runner(self) -> None:
        self._runner = DataLoaderRunner(self)
        # Fabric's wrapper has only the instance's attributes. These hide no method that a subclass has overridden.
        for name in _STATE_METHODS:
            if getattr(type(self), name) is getattr(DataLoader, name):
                vars(self)[name] = getattr(self._runner.position, name)


def accelerated(prepared: PreparedT) -> PreparedT:
    """Makes a loader that Accelerate has prepared load its batches through `lit_loaders.DataLoader`.

    Args:
        prepared: The result of `accelerator.prepare` for a DataLoader, or that of `skip_first_batches`.

    Returns:
        The same object. It shards, synchronises and gathers as before.
    """
    base = getattr(prepared, "base_dataloader", None)
    if not isinstance(base, data.DataLoader):
        raise UsageTypeError(
            f"accelerated() takes the loader that accelerator.prepare() returns, not a {type(prepared).__name__}."
        )
    arguments = {name: getattr(base, name) for name in _TORCH_SIGNATURE.parameters if name not in ("self", "shuffle")}
    if isinstance(base.dataset, data.IterableDataset):
        del arguments["sampler"]
        del arguments["batch_sampler"]
    elif base.batch_size is not None:  # the batch sampler is the one that torch makes of these arguments
        del arguments["batch_sampler"]
    elif base.batch_sampler is not None:
        arguments = {name: value for name, value in arguments.items() if name not in _SAMPLING_ARGUMENTS}
    vars(prepared)["base_dataloader"] = DataLoader(**arguments)
    return prepared
