"""python examples/plain.py FOLDER"""

import sys

from _model import TinyNet
from lightning.pytorch import Trainer

from lit_loaders import ImageDataModule

data = ImageDataModule(sys.argv[1], batch_size=16, num_workers={"train": 2, "valid": 1})
Trainer(max_epochs=2).fit(TinyNet(data.num_classes), datamodule=data)
print(data.report())
