"""Several LMDBs with keys such as cat/1.jpg, concatenated, with a weighted sampler, on 2 ranks.

python examples/eight_lmdbs.py A.lmdb B.lmdb ...
"""

import sys

from _model import TinyNet
from lightning.pytorch import Trainer

from lit_loaders import ImageDataModule, Sampling

databases = sys.argv[1:]
# Each database gets the same share of an epoch, however large it is.
data = ImageDataModule(train=databases, sampling=Sampling(source_weights=[1] * len(databases)), batch_size=8)
Trainer(max_epochs=2, devices=2, strategy="ddp").fit(TinyNet(data.num_classes), datamodule=data)
