"""Base classes that serve a Trainer of `pytorch_lightning` as well as one of `lightning.pytorch`.

The two packages hold the same code, and each accepts only its own classes. `lightning` depends on the other.
"""

from typing import TYPE_CHECKING, Any

import lightning.pytorch

if TYPE_CHECKING:
    pytorch_lightning = lightning.pytorch
else:
    try:
        import pytorch_lightning
    except ImportError:  # lightning was installed without its dependencies
        pytorch_lightning = lightning.pytorch


class _HookOfTrainersPackage:
    """A hook that is that of the running Trainer's package.

    A Trainer would take the other package's hook for an override, and then call it instead of the model's.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        loop = getattr(getattr(instance, "trainer", None), "fit_loop", None)
        package = pytorch_lightning if type(loop).__module__.startswith("pytorch_lightning.") else lightning.pytorch
        return getattr(package.LightningDataModule, self._name).__get__(instance, owner)


def _bases(name: str) -> list[type]:
    return list(dict.fromkeys(getattr(package, name) for package in (lightning.pytorch, pytorch_lightning)))


if TYPE_CHECKING:
    from lightning.pytorch import Callback as Callback
    from lightning.pytorch import LightningDataModule as LightningDataModule
else:

    class LightningDataModule(*_bases("LightningDataModule")):
        """A LightningDataModule of both packages."""

        on_before_batch_transfer = _HookOfTrainersPackage()
        transfer_batch_to_device = _HookOfTrainersPackage()
        on_after_batch_transfer = _HookOfTrainersPackage()

    class Callback(*_bases("Callback")):
        """A Callback of both packages."""
