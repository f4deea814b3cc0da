"""Samples that are lists of frames, loaded in collate_fn.

python examples/frame_lists.py FOLDER    (laid out as CLASS/CLIP/FRAME.jpg)
"""

import sys
from pathlib import Path

import torch
from _model import TinyNet
from lightning.pytorch import Trainer
from PIL import Image
from torch.utils.data import Dataset

from lit_loaders import ImageDataModule, fast_collate


class Clips(Dataset):
    def __init__(self, root):
        self.folders = sorted(Path(root).glob("*/*/"))
        self.classes = sorted({folder.parent.name for folder in self.folders})
        self.targets = [self.classes.index(folder.parent.name) for folder in self.folders]

    def __len__(self):
        return len(self.folders)

    def __getitem__(self, index):
        return sorted(self.folders[index].glob("*.jpg"))[:4], self.targets[index]


def load_frames(clips):
    """Runs in a worker. Gives N x frames x C x H x W."""
    frames = [fast_collate([Image.open(path).convert("RGB").resize((64, 64)) for path in paths]) for paths, _ in clips]
    return torch.stack(frames), torch.tensor([label for _, label in clips])


class ClipNet(TinyNet):
    def forward(self, clips):
        return self.layers(clips.flatten(0, 1) / 255).unflatten(0, clips.shape[:2]).mean(1)


data = ImageDataModule(train=Clips(sys.argv[1]), collate_fn=load_frames, batch_size=4)
Trainer(max_epochs=1).fit(ClipNet(data.num_classes), datamodule=data)
