"""Augmentation of a whole batch, on its device."""

from dataclasses import dataclass

import torch
from torchvision.transforms import v2

from lit_loaders.errors import check_range
from lit_loaders.plain import savable


@savable
@dataclass(frozen=True)
class Mix:
    """An augmentation of a whole training batch, on its device: random erasing, and then mixup or CutMix.

    With mixup or CutMix, labels are delivered as N x classes floats, also in the batches that are left unmixed.

    Args:
        mixup: The alpha of mixup's Beta distribution. 0 turns mixup off.
        cutmix: The alpha of CutMix's Beta distribution. 0 turns CutMix off. With both, each batch gets one of them.
        probability: The probability that a batch is mixed.
        erase: The probability that an image has a random rectangle erased.
    """

    mixup: float = 0.0
    cutmix: float = 0.0
    probability: float = 1.0
    erase: float = 0.0

    def __post_init__(self) -> None:
        for name, most in (("mixup", 1000), ("cutmix", 1000), ("probability", 1), ("erase", 1)):
            check_range(name, getattr(self, name), 0, most)

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    def __call__(
        self, images: torch.Tensor, labels: torch.Tensor, num_classes: int = -1
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if self.erase:
            erase = v2.RandomErasing(self.erase, inplace=True)
            for image in images:
                erase(image)
        if not self.mixes:
            return images, labels
        if not isinstance(labels, torch.Tensor) or (labels.ndim == 1 and labels.is_floating_point()):
            raise TypeError("Mixup and CutMix need class indices, or one value per class, as labels.")
        targets = (
            torch.nn.functional.one_hot(labels.long(), num_classes).float() if labels.ndim == 1 else labels.float()
        )
        if torch.rand(()) >= self.probability:
            return images, targets
        kinds = ((v2.MixUp, self.mixup), (v2.CutMix, self.cutmix))
        mixed, targets = v2.RandomChoice([kind(alpha=float(alpha)) for kind, alpha in kinds if alpha])(images, targets)
        return mixed.contiguous(memory_format=torch.channels_last), targets
