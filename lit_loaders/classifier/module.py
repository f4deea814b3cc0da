"""The small reference model of `lit-loaders train`."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torchvision
from lightning.pytorch import LightningModule
from torch import nn
from torch.nn import functional

from lit_loaders._base.checks import check_choice, check_range
from lit_loaders._base.errors import import_extra
from lit_loaders.classifier.batch_labels import are_class_indices
from lit_loaders.classifier.trainer_flags import checking_trainer_flags
from lit_loaders.labels.targets import UNLABELLED
from lit_loaders.tools.library_errors import UserSettings
from lit_loaders.transforms.output import may_use_mps

TIMM_PREFIX = "timm/"
# A run with fewer steps keeps a constant learning rate.
_MIN_SCHEDULED_STEPS = 10
_WARM_UP_SHARE = 0.25


def import_timm(model_name: str) -> ModuleType:
    return import_extra("timm", "timm", f"The model {model_name}")


def build_network(name: str, num_classes: int, pretrained: bool) -> Any:
    """A torchvision network, or timm's for "timm/NAME", that gives one logit for each class."""
    if isinstance(name, str) and name.startswith(TIMM_PREFIX):
        timm = import_timm(name)
        timm_name = name.removeprefix(TIMM_PREFIX)
        with UserSettings(f"model.name={name}"):
            return timm.create_model(timm_name, pretrained=pretrained, num_classes=num_classes)
    check_choice("model.name", name, torchvision.models.list_models(torchvision.models))
    if pretrained:
        network = torchvision.models.get_model(name, weights="DEFAULT")
        _remove_auxiliary_heads(network)
        _replace_head(network, num_classes)
        return network
    if name in ("googlenet", "inception_v3"):
        return torchvision.models.get_model(name, num_classes=num_classes, aux_logits=False, init_weights=True)
    return torchvision.models.get_model(name, num_classes=num_classes)


def _remove_auxiliary_heads(network: Any) -> None:
    """Makes GoogLeNet and Inception return one tensor in training, as other networks do."""
    for head_name in ("AuxLogits", "aux1", "aux2"):
        if hasattr(network, head_name):
            setattr(network, head_name, None)
            network.aux_logits = False


def _replace_head(network: nn.Module, num_classes: int) -> None:
    """Replaces the last linear or convolutional layer with a new one that has `num_classes` outputs."""
    layers = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    head_name, head = layers[-1]
    if isinstance(head, nn.Linear):
        network.set_submodule(head_name, nn.Linear(head.in_features, num_classes))
    else:
        network.set_submodule(head_name, nn.Conv2d(head.in_channels, num_classes, kernel_size=1))


def _set_input_channels(network: nn.Module, channels: int) -> None:
    """Gives the first convolution this many input channels, which share the sum of its filters equally."""
    convolution = next(layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    summed_filters = convolution.weight.detach().sum(dim=1, keepdim=True)
    convolution.weight = nn.Parameter(summed_filters.repeat(1, channels, 1, 1) / channels)
    convolution.in_channels = channels


class Classifier(LightningModule):
    """An image classifier that trains with AdamW on a one-cycle schedule.

    Args:
        num_classes: The number of classes.
        name: The name of a torchvision model, or "timm/NAME".
        pretrained: Whether to start from the network's default weights.
        lr: The peak learning rate.
        weight_decay: AdamW's weight decay.
        label_smoothing: The label smoothing of the training loss. It does not apply with `multi_label`.
        multi_label: Whether each class is scored on its own, with a sigmoid instead of a softmax.
        channels: The number of input channels. Grey images are expanded to this number.

    Attributes:
        classes: The class names. `load_classifier` sets this.
        preprocess: A function from one image to the model's input. `load_classifier` sets this.
    """

    classes: list[str]
    preprocess: Callable[[Any], Any]

    def __init__(
        self,
        num_classes: int,
        name: str = "resnet18",
        pretrained: bool = False,
        lr: float = 0.002,
        weight_decay: float = 0.05,
        label_smoothing: float = 0.0,
        multi_label: bool = False,
        channels: int = 3,
    ) -> None:
        super().__init__()
        check_range("model.lr", lr, 0, math.inf)
        check_range("model.weight_decay", weight_decay, 0, math.inf)
        check_range("model.label_smoothing", label_smoothing, 0, 1)
        self.save_hyperparameters()
        self.network = build_network(name, num_classes, pretrained)
        if channels != 3:
            _set_input_channels(self.network, channels)
        if not may_use_mps():
            self.network.to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor | list[torch.Tensor]) -> Any:
        """The logits of a batch of float or uint8 images. For a list of views, it is the mean of their logits."""
        if isinstance(images, list):
            return torch.stack([self(view) for view in images]).mean(dim=0)
        if not images.is_floating_point():
            images = images.to(self.dtype) / 255
        return self.network(images.expand(-1, self.hparams["channels"], -1, -1))

    def training_step(self, batch: Any, batch_index: int) -> torch.Tensor:
        logits = self(batch[0])
        loss = self._loss(logits, batch[1], self.hparams["label_smoothing"])
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "val")

    def test_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "test")

    def predict_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> torch.Tensor:
        """The probability of each class."""
        logits: torch.Tensor = self(batch[0]).float()
        if self.hparams["multi_label"]:
            return logits.sigmoid()
        return logits.softmax(dim=1)

    def configure_optimizers(self) -> Any:
        lr = self.hparams["lr"]
        # On a CPU the plain optimizer costs as much as a small model's step. Lightning cannot clip for a fused one.
        can_fuse = self.device.type == "cpu" and self.dtype == torch.float32 and not self.trainer.gradient_clip_val
        fused = True if can_fuse else None  # None leaves the choice to torch
        optimizer = torch.optim.AdamW(self.parameters(), lr, weight_decay=self.hparams["weight_decay"], fused=fused)
        with checking_trainer_flags():  # Lightning sets up the training loader to count its steps
            total_steps = self.trainer.estimated_stepping_batches
        if not _MIN_SCHEDULED_STEPS <= total_steps < math.inf:
            return optimizer
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, int(total_steps), pct_start=_WARM_UP_SHARE)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # A run that is resumed with more epochs outlasts its saved schedule, or was too short to have one. It stays at
        # the last rate.
        has_steps_left = scheduler.last_epoch < scheduler.total_steps - 1
        was_scheduled = "initial_lr" in scheduler.optimizer.param_groups[0]
        if has_steps_left and was_scheduled:
            scheduler.step()

    def _loss(self, logits: torch.Tensor, labels: torch.Tensor, smoothing: float = 0.0) -> torch.Tensor:
        if self.hparams["multi_label"]:
            return functional.binary_cross_entropy_with_logits(logits, labels)
        if are_class_indices(labels):
            return functional.cross_entropy(logits, labels, ignore_index=UNLABELLED, label_smoothing=smoothing)
        return functional.cross_entropy(logits, labels, label_smoothing=smoothing)

    def _evaluate(self, batch: Any, prefix: str) -> None:
        logits = self(batch[0])
        labels = batch[1]
        if self.hparams["multi_label"]:
            is_correct = (logits > 0) == (labels > 0.5)
        elif are_class_indices(labels):
            is_labelled = labels != UNLABELLED
            logits = logits[is_labelled]
            labels = labels[is_labelled]
            is_correct = logits.argmax(dim=1) == labels
        else:
            is_correct = logits.argmax(dim=1) == labels.argmax(dim=1)
        metrics = {f"{prefix}_loss": self._loss(logits, labels), f"{prefix}_acc": is_correct.float().mean()}
        if len(labels) == 0:  # a batch without any label has no mean, and no weight either
            metrics = {name: logits.new_zeros(()) for name in metrics}
        self.log_dict(metrics, prog_bar=True, sync_dist=True, batch_size=len(labels))
