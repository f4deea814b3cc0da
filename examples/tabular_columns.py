"""A model that sees a photo and an age, and a loss that weighs each sample. The table has file, label, age and weight.

python examples/tabular_columns.py TABLE.csv
"""

import sys

from _model import TinyNet
from lightning.pytorch import Trainer
from torch import nn

from lit_loaders import ImageDataModule


class WithAge(TinyNet):
    def __init__(self, outputs):
        super().__init__(outputs)
        self.age = nn.Linear(1, outputs)

    def batch_loss(self, batch):
        images, labels, extras = batch
        ages = extras["age"].nan_to_num()  # an empty cell is NaN
        losses = self.loss(self(images) + self.age(ages[:, None]), labels, reduction="none")
        return (losses * extras["weight"]).sum() / extras["weight"].sum()


data = ImageDataModule(sys.argv[1], extras=["age", "weight"], batch_size=16)
Trainer(max_epochs=1).fit(WithAge(data.num_classes), datamodule=data)
