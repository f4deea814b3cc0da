"""Multi-label chest X-rays from a DataFrame, laid out as NIH's ChestX-ray14.

python examples/chest_xrays.py Data_Entry.csv IMAGE_FOLDER
"""

import sys

import pandas as pd
from _model import TinyNet
from lightning.pytorch import Trainer
from torch.nn.functional import binary_cross_entropy_with_logits

from lit_loaders import ImageDataModule, ManifestSource, TrainCrop

table = pd.read_csv(sys.argv[1])
xrays = ManifestSource(table, images=sys.argv[2], label="Finding Labels", separator="|", group="Patient ID")
# No patient lands in both train and valid. Hearts are on the left, so nothing is flipped.
data = ImageDataModule(
    train=xrays, train_transform=TrainCrop(scale=(0.7, 1), flip=0), decode={"channels": 1}, batch_size=16
)
Trainer(max_epochs=1).fit(TinyNet(data.num_classes, 1, binary_cross_entropy_with_logits), datamodule=data)
print(dict(zip(data.classes, data.class_counts().tolist(), strict=True)))
