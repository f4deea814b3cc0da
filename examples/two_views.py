"""SimCLR's two views of each photo, from one read and one decode.

python examples/two_views.py FOLDER
"""

import sys

import torch
from _model import TinyNet
from lightning.pytorch import Trainer
from torch.nn import functional
from torchvision import transforms

from lit_loaders import ImageDataModule, TrainCrop, Views


class Contrastive(TinyNet):
    def batch_loss(self, batch):
        views, _ = batch
        first, second = (functional.normalize(self(view)) for view in views)
        return self.loss(first @ second.T / 0.1, torch.arange(len(first), device=self.device))


colour = [transforms.RandomApply([transforms.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8), transforms.RandomGrayscale(0.2)]
views = Views(TrainCrop(then=colour), TrainCrop(then=colour))
data = ImageDataModule(sys.argv[1], train_transform=views, eval_transform=views, image_size=96, batch_size=16)
Trainer(max_epochs=1).fit(Contrastive(32), datamodule=data)
