"""Augmentation of a whole batch, on its device."""

import math
from dataclasses import dataclass

import torch
from torchvision.transforms import v2

from lit_loaders._base.checks import check_range
from lit_loaders._base.errors import UsageTypeError
from lit_loaders._base.serialization import savable

# The defaults of torchvision's RandomErasing.
_ERASED_AREA, _ERASED_ASPECT, _ERASE_TRIES = (0.02, 0.33), (0.3, 3.3), 10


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
        for view in [] if not self.erase else images if isinstance(images, list) else [images]:
            _erase(view, self.erase)
        if not self.mixes:
            return images, labels
        if not isinstance(labels, torch.Tensor) or (labels.ndim == 1 and labels.is_floating_point()):
            raise UsageTypeError("Mixup and CutMix need class indices, or one value per class, as labels.")
        targets = (
            torch.nn.functional.one_hot(labels.long(), num_classes).float() if labels.ndim == 1 else labels.float()
        )
        if torch.rand(()) >= self.probability:
            return images, targets
        kinds = ((v2.MixUp, self.mixup), (v2.CutMix, self.cutmix))
        mixed, targets = v2.RandomChoice([kind(alpha=float(alpha)) for kind, alpha in kinds if alpha])(images, targets)
        layout = torch.contiguous_format if images.is_contiguous() else torch.channels_last
        return mixed.contiguous(memory_format=layout), targets


def _erase(images: torch.Tensor, probability: float) -> None:
    """torchvision's RandomErasing on each image, in place, as a few operations on the whole batch.

    The boxes are drawn on the host, so they are the same on every device.
    """
    count, (height, width) = len(images), images.shape[-2:]
    area = torch.empty(count, _ERASE_TRIES, device="cpu").uniform_(*_ERASED_AREA) * height * width
    aspect = torch.empty_like(area).uniform_(*map(math.log, _ERASED_ASPECT)).exp()
    sides = torch.stack([area * aspect, area / aspect], dim=2).sqrt().round()
    limits = area.new_tensor([height, width])
    found, first = (sides < limits).all(dim=2).max(dim=1)
    chosen = found & (torch.rand_like(area[:, 0]) < probability)
    sides = sides.take_along_dim(first[:, None, None], dim=1)[:, 0] * chosen[:, None]
    starts = (torch.rand_like(sides) * (limits - sides + 1)).floor()
    boxes = torch.stack([starts, starts + sides])
    # From pinned memory, the copy is queued and the host goes on.
    starts, stops = (boxes.pin_memory() if images.is_cuda else boxes).to(images.device, non_blocking=images.is_cuda)
    places = torch.arange(max(height, width), device=images.device)
    inside = (starts[:, :, None] <= places) & (places < stops[:, :, None])
    mask = inside[:, 0, :height, None] & inside[:, 1, None, :width]
    images.masked_fill_(mask.view(count, *[1] * (images.ndim - 3), height, width), 0)
