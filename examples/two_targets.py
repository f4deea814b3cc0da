"""Batches of (x, y1, y2): a photo, its class, and whether it is wider than high.

python examples/two_targets.py FOLDER
"""

import sys
from pathlib import Path

from _model import TinyNet
from lightning.pytorch import Trainer
from PIL import Image
from torchvision.datasets import ImageFolder

from lit_loaders import ImageDataModule


class Photos(ImageFolder):
    def __getitem__(self, index):
        path, label = self.samples[index]
        with Image.open(path) as header:
            # Encoded bytes take the fast path: only the crop is decoded.
            return Path(path).read_bytes(), label, int(header.width > header.height)


class TwoHeads(TinyNet):
    def batch_loss(self, batch):
        x, y1, y2 = batch
        scores = self(x)
        return self.loss(scores[:, :-2], y1) + self.loss(scores[:, -2:], y2)


data = ImageDataModule(train=Photos(sys.argv[1]), batch_size=16)
Trainer(max_epochs=1).fit(TwoHeads(data.num_classes + 2), datamodule=data)
