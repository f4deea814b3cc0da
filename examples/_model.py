"""A tiny network for the examples, so that each can be about its data."""

import torch
from lightning.pytorch import LightningModule
from torch import nn


class TinyNet(LightningModule):
    def __init__(self, outputs, channels=3, loss=nn.functional.cross_entropy):
        super().__init__()
        self.loss = loss
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, 7, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, outputs)
        )

    def forward(self, images):
        return self.layers(images)

    def batch_loss(self, batch):
        images, labels = batch
        return self.loss(self(images), labels)

    def training_step(self, batch, batch_index):
        return self.batch_loss(batch)

    def validation_step(self, batch, batch_index):
        self.log("val_loss", self.batch_loss(batch), prog_bar=True, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())
