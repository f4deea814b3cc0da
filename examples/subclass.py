"""python examples/subclass.py FOLDER"""

import sys

from _model import TinyNet
from lightning.pytorch import Trainer
from torchvision.transforms import ColorJitter

from lit_loaders import EvalCrop, ImageDataModule, TrainCrop


class Birds(ImageDataModule):
    def source(self, split):
        # With no valid split, a stratified tenth of train is held out.
        return self.root if split == "train" else None

    def transform(self, split):
        return TrainCrop(scale=(0.4, 1), then=ColorJitter(0.2)) if split == "train" else EvalCrop(fraction=0.95)


if __name__ == "__main__":
    data = Birds(sys.argv[1], batch_size=16, image_size=128)
    Trainer(max_epochs=2).fit(TinyNet(data.num_classes), datamodule=data)
