"""The small reference model of `lit-loaders train`."""

from collections.abc import Callable
from typing import Any

import torch
import torchvision
from lightning.pytorch import LightningModule
from torch import nn
from torch.nn import functional

from lit_loaders._base.checks import check_choice
from lit_loaders._base.errors import import_extra
from lit_loaders.labels.targets import UNLABELLED


def build_network(name: str, num_classes: int, pretrained: bool) -> Any:
    if name.startswith("timm/"):
        timm = import_extra("timm", "timm", f"The model {name}")
        return timm.create_model(name.removeprefix("timm/"), pretrained=pretrained, num_classes=num_classes)
    check_choice("model.name", name, torchvision.models.list_models(torchvision.models))
    if not pretrained:
        plain = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
        return torchvision.models.get_model(name, num_classes=num_classes, **plain)
    network = torchvision.models.get_model(name, weights="DEFAULT")
    for auxiliary in ("AuxLogits", "aux1", "aux2"):
        if hasattr(network, auxiliary):
            setattr(network, auxiliary, None)
            network.aux_logits = False
    path, head = [pair for pair in network.named_modules() if isinstance(pair[1], nn.Linear | nn.Conv2d)][-1]
    if isinstance(head, nn.Linear):
        network.set_submodule(path, nn.Linear(head.in_features, num_classes))
    else:
        network.set_submodule(path, nn.Conv2d(head.in_channels, num_classes, 1))
    return network


def _widen_input(network: nn.Module, channels: int) -> None:
    """Gives the first convolution this many inputs, which share the mean of its filters."""
    first = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
    first.weight = nn.Parameter(first.weight.detach().sum(1, keepdim=True).repeat(1, channels, 1, 1) / channels)
    first.in_channels = channels


class Classifier(LightningModule):
    """A classifier that trains with AdamW on a one-cycle schedule. With `multi_label`, each class is scored alone.

    `load_classifier` sets `classes` and `preprocess`.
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
        self.save_hyperparameters()
        self.network = build_network(name, num_classes, pretrained)
        if channels != 3:
            _widen_input(self.network, channels)
        self.network.to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor | list[torch.Tensor]) -> Any:
        if isinstance(images, list):  # views
            return torch.stack([self(view) for view in images]).mean(0)
        images = images if images.is_floating_point() else images.to(self.dtype) / 255
        return self.network(images.expand(-1, self.hparams["channels"], -1, -1))

    def training_step(self, batch: Any, batch_index: int) -> torch.Tensor:
        loss = self._loss(self(batch[0]), batch[1], self.hparams["label_smoothing"])
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "val")

    def test_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "test")

    def predict_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> torch.Tensor:
        scores: torch.Tensor = self(batch[0]).float()
        return scores.sigmoid() if self.hparams["multi_label"] else scores.softmax(1)

    def configure_optimizers(self) -> Any:
        # On a CPU the plain optimiser costs as much as a small model's step. Lightning cannot clip for a fused one.
        fused = self.device.type == "cpu" and self.dtype == torch.float32 and not self.trainer.gradient_clip_val
        decay = self.hparams["weight_decay"]
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams["lr"], weight_decay=decay, fused=fused or None)
        steps = self.trainer.estimated_stepping_batches
        if not 10 <= steps < float("inf"):
            return optimizer
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.hparams["lr"], int(steps), pct_start=0.25)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # A run that is resumed with more epochs outlasts its saved schedule, or was too short to have one. It stays at
        # the last rate.
        if scheduler.last_epoch < scheduler.total_steps - 1 and "initial_lr" in scheduler.optimizer.param_groups[0]:
            scheduler.step()

    def _loss(self, scores: torch.Tensor, labels: torch.Tensor, smoothing: float = 0.0) -> torch.Tensor:
        if self.hparams["multi_label"]:
            return functional.binary_cross_entropy_with_logits(scores, labels)
        return functional.cross_entropy(
            scores, labels, ignore_index=UNLABELLED if labels.ndim == 1 else -100, label_smoothing=smoothing
        )

    def _evaluate(self, batch: Any, prefix: str) -> None:
        scores, labels = self(batch[0]), batch[1]
        if self.hparams["multi_label"]:
            right = (scores > 0) == (labels > 0.5)
        else:
            if labels.ndim == 1:
                scores, labels = scores[labels != UNLABELLED], labels[labels != UNLABELLED]
            right = scores.argmax(1) == (labels if labels.ndim == 1 else labels.argmax(1))
        metrics = {f"{prefix}_loss": self._loss(scores, labels), f"{prefix}_acc": right.float().mean()}
        # A batch without any label has no mean, and no weight either.
        metrics = metrics if len(labels) else {name: scores.new_zeros(()) for name in metrics}
        self.log_dict(metrics, prog_bar=True, sync_dist=True, batch_size=len(labels))
