"""A Hugging Face model, which takes its batch as keyword arguments. It needs `pip install transformers`.

python examples/transformers_model.py FOLDER
"""

import sys

import torch
from lightning.pytorch import LightningModule, Trainer
from transformers import ViTConfig, ViTForImageClassification

from lit_loaders import ImageDataModule


class Classifier(LightningModule):
    def __init__(self, num_classes):
        super().__init__()
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
        self.network = ViTForImageClassification(ViTConfig(image_size=64, num_labels=num_classes, **sizes))

    def training_step(self, batch, batch_index):
        return self.network(**batch).loss

    def validation_step(self, batch, batch_index):
        self.log("val_loss", self.network(**batch).loss, batch_size=len(batch["labels"]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


keys = ("pixel_values", "labels")
data = ImageDataModule(sys.argv[1], batch_keys=keys, image_size=64, mean=0.5, std=0.5, batch_size=16)
Trainer(max_epochs=1).fit(Classifier(data.num_classes), datamodule=data)
