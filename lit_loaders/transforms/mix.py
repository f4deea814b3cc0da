"""Augments a whole batch on its device.

A seed must keep giving the same batches, so the order and the shapes of the random draws must not change.
"""

import math
from dataclasses import dataclass

import torch
from torchvision.transforms import v2

from lit_loaders._base.checks import check_choice, check_range
from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.serialization import savable

_MAX_ALPHA = 1000
# The defaults of torchvision's RandomErasing.
_ERASE_SCALE = (0.02, 0.33)
_ERASE_LOG_RATIO = (math.log(0.3), math.log(3.3))
_ERASE_ATTEMPTS = 10


@savable
@dataclass(frozen=True)
class Mix:
    """An augmentation of a whole training batch, on its device: random erasing, and then mixup or CutMix.

    With mixup or CutMix, labels are delivered as N x classes floats, also in the batches that are left unmixed. A
    sample with the label -1 adds to no class.

    Args:
        mixup: The alpha of mixup's Beta distribution. 0 turns mixup off.
        cutmix: The alpha of CutMix's Beta distribution. 0 turns CutMix off. With both, each batch gets one of them.
        probability: The probability that a batch is mixed.
        erase: The probability that an image has a random rectangle erased.
        erase_mode: The rectangle's fill, as in timm: "const" for zeros, "rand" for one colour from a normal
            distribution, or "pixel" for such noise in every pixel.
    """

    mixup: float = 0.0
    cutmix: float = 0.0
    probability: float = 1.0
    erase: float = 0.0
    erase_mode: str = "const"

    def __post_init__(self) -> None:
        check_range("mixup", self.mixup, 0, _MAX_ALPHA)
        check_range("cutmix", self.cutmix, 0, _MAX_ALPHA)
        check_range("probability", self.probability, 0, 1)
        check_range("erase", self.erase, 0, 1)
        check_choice("erase_mode", self.erase_mode, ["const", "rand", "pixel"])

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    def __call__(
        self, images: torch.Tensor, labels: torch.Tensor, num_classes: int = -1
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if self.erase:
            views = images if isinstance(images, list) else [images]
            for view in views:
                _erase(view, self.erase, self.erase_mode)
        if not self.mixes:
            return images, labels

        targets = _to_soft_labels(labels, num_classes)
        if torch.rand(()) >= self.probability:
            return images, targets
        mixed, targets = self._mixing_transform()(images, targets)
        memory_format = torch.contiguous_format if images.is_contiguous() else torch.channels_last
        return mixed.contiguous(memory_format=memory_format), targets

    def _mixing_transform(self) -> v2.RandomChoice:
        choices = []
        if self.mixup:
            choices.append(v2.MixUp(alpha=float(self.mixup)))
        if self.cutmix:
            choices.append(v2.CutMix(alpha=float(self.cutmix)))
        return v2.RandomChoice(choices)


def _to_soft_labels(labels: torch.Tensor, num_classes: int) -> torch.Tensor:
    """Converts a batch's labels to N x classes floats."""
    if not isinstance(labels, torch.Tensor) or (labels.ndim == 1 and labels.is_floating_point()):
        raise UsageTypeError("Mixup and CutMix need class indices, or one value per class, as labels.")
    if labels.ndim == 1:
        has_class = labels >= 0
        one_hot = torch.nn.functional.one_hot(labels.long() * has_class, num_classes)
        return (one_hot * has_class[:, None]).float()
    return labels.float()


def _erase(images: torch.Tensor, probability: float, mode: str) -> None:
    """Applies torchvision's RandomErasing to each image in place, with a few operations on the whole batch."""
    count = len(images)
    height, width = images.shape[-2:]
    boxes = _draw_erased_boxes(count, height, width, probability)
    if images.is_cuda:
        # A copy from pinned memory is queued, so the host does not wait for the device.
        boxes = boxes.pin_memory()
    starts, stops = boxes.to(images.device, non_blocking=images.is_cuda)

    positions = torch.arange(max(height, width), device=images.device)
    is_inside = (starts[:, :, None] <= positions) & (positions < stops[:, :, None])  # N x 2 x positions
    erased_rows = is_inside[:, 0, :height, None]
    erased_columns = is_inside[:, 1, None, :width]
    mask = erased_rows & erased_columns  # N x H x W
    while mask.ndim < images.ndim:
        mask = mask.unsqueeze(1)
    if mode == "const":
        images.masked_fill_(mask, 0)
    else:
        torch.where(mask, _noise_for(images, mode), images, out=images)


def _noise_for(images: torch.Tensor, mode: str) -> torch.Tensor:
    """Normal noise for each pixel, or for each channel of each image."""
    if not images.is_floating_point():
        raise UsageError(f"erase_mode={mode!r} fills with normal noise, which needs floats. Leave normalize on.")
    shape = images.shape if mode == "pixel" else (*images.shape[:-2], 1, 1)
    return torch.randn(shape, dtype=images.dtype, device=images.device)


def _draw_erased_boxes(count: int, height: int, width: int, probability: float) -> torch.Tensor:
    """Returns 2 x N x 2 values: each box's (top, left), and then its (bottom, right). An empty box erases nothing.

    The boxes are drawn on the CPU, so that they are the same for every device.
    """
    areas = torch.empty(count, _ERASE_ATTEMPTS, device="cpu").uniform_(*_ERASE_SCALE) * height * width
    aspect_ratios = torch.empty_like(areas).uniform_(*_ERASE_LOG_RATIO).exp()
    squared_sizes = torch.stack([areas * aspect_ratios, areas / aspect_ratios], dim=2)
    attempted_sizes = squared_sizes.sqrt().round()  # N x attempts x 2

    # Each image takes its first attempt that fits.
    image_size = areas.new_tensor([height, width])
    fits = (attempted_sizes < image_size).all(dim=2)
    has_fit, first_fit = fits.max(dim=1)
    sizes = attempted_sizes.take_along_dim(first_fit[:, None, None], dim=1)[:, 0]  # N x 2

    is_erased = has_fit & (torch.rand_like(areas[:, 0]) < probability)
    sizes = sizes * is_erased[:, None]
    starts = (torch.rand_like(sizes) * (image_size - sizes + 1)).floor()
    return torch.stack([starts, starts + sizes])
