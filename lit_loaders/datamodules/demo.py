"""The DataModule of `lit-loaders train` where no data is given."""

import os
from pathlib import Path

from typing_extensions import Unpack

from lit_loaders.datamodules.argument_types import Data, Settings, forwards_settings
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.sources.shapes import draw_shapes


class ShapesDataModule(ImageDataModule):
    """The DataModule of the demo: four kinds of shape, which are drawn into `root` on first use."""

    root: Path

    @forwards_settings
    def __init__(self, root: str | os.PathLike[str], **settings: Unpack[Settings]) -> None:
        super().__init__(Path(root).absolute(), **settings)

    def source(self, split: str) -> Data:
        if not self.root.exists():
            draw_shapes(self.root)
        return super().source(split)
