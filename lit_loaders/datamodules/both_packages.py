"""Base classes that work with a Trainer of `pytorch_lightning` as well as one of `lightning.pytorch`.

The two packages hold the same code, and each accepts only its own classes. `lightning` depends on the other.
"""

import logging
from types import ModuleType
from typing import TYPE_CHECKING, Any

import lightning.pytorch

if TYPE_CHECKING:
    pytorch_lightning = lightning.pytorch
else:
    from lightning.fabric.utilities.rank_zero import rank_zero_module

    _log_before = rank_zero_module.log  # the import would replace it
    try:
        import pytorch_lightning
    except ImportError:  # lightning was installed without its dependencies
        pytorch_lightning = lightning.pytorch
    rank_zero_module.log = _log_before


def _obeys_both_levels(record: logging.LogRecord) -> bool:
    return all(logging.getLogger(name).isEnabledFor(record.levelno) for name in _PACKAGE_LOGGERS)


# The two packages send their messages through one logger: that of whichever was imported last.
_PACKAGE_LOGGERS = ("lightning.pytorch.utilities.rank_zero", "pytorch_lightning.utilities.rank_zero")
for _name in _PACKAGE_LOGGERS:
    logging.getLogger(_name).addFilter(_obeys_both_levels)


def _package_of(trainer: object) -> ModuleType:
    """The package that a Trainer comes from. Without a Trainer, it is `lightning.pytorch`."""
    # The Trainer's own class may be a user's subclass, so its loop is asked.
    loop = getattr(trainer, "fit_loop", None)
    if type(loop).__module__.startswith("pytorch_lightning."):
        return pytorch_lightning
    return lightning.pytorch


class _DefaultHook:
    """A descriptor that gives a hook's default implementation, from the package of the DataModule's Trainer.

    A Trainer would take the other package's hook for an override, and then call it instead of the model's.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, datamodule: Any, owner: type) -> Any:
        package = _package_of(getattr(datamodule, "trainer", None))
        hook = getattr(package.LightningDataModule, self._name)
        return hook.__get__(datamodule, owner)


def _classes_named(name: str) -> list[type]:
    """The class of this name from each package that is installed."""
    if pytorch_lightning is lightning.pytorch:
        return [getattr(lightning.pytorch, name)]
    return [getattr(lightning.pytorch, name), getattr(pytorch_lightning, name)]


if TYPE_CHECKING:
    from lightning.pytorch import Callback as Callback
    from lightning.pytorch import LightningDataModule as LightningDataModule
else:

    class LightningDataModule(*_classes_named("LightningDataModule")):
        """A LightningDataModule of both packages."""

        on_before_batch_transfer = _DefaultHook()
        transfer_batch_to_device = _DefaultHook()
        on_after_batch_transfer = _DefaultHook()

    class Callback(*_classes_named("Callback")):
        """A Callback of both packages."""
