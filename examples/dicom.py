"""DICOM files in a folder for each class, decoded by a reader of your own. It needs the `dicom` extra.

python examples/dicom.py FOLDER
"""

import io
import sys

import pydicom
from _model import TinyNet
from lightning.pytorch import Trainer

from lit_loaders import ImageDataModule, WholeImage

# The values of black and white, here for soft tissue.
WINDOW = (-160, 240)


def hounsfield_units(data):
    scan = pydicom.dcmread(io.BytesIO(data))
    values = scan.pixel_array * float(scan.get("RescaleSlope", 1)) + float(scan.get("RescaleIntercept", 0))
    if scan.PhotometricInterpretation == "MONOCHROME1":  # its lowest value is white
        return sum(WINDOW) - values
    return values


# With the cache, each file is decoded just once.
decode = {"reader": hounsfield_units, "channels": 1, "value_range": WINDOW}
data = ImageDataModule(sys.argv[1], decode=decode, train_transform=WholeImage(), batch_size=8, cache="raw")
Trainer(max_epochs=1).fit(TinyNet(data.num_classes, 1), datamodule=data)
