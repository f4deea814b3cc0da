"""Where one core's time goes, in microseconds an image. Each image counts with its best of four interleaved runs."""

import os
import time
from unittest import mock

import numpy as np
import simplejpeg
import torch

from benchmarks import datasets
from lit_loaders import CacheOptions, DecodeOptions, TrainCrop
from lit_loaders.images.opening import open_image
from lit_loaders.kernel.library import VARIABLE
from lit_loaders.packs.encode import Encoding
from lit_loaders.transforms.resize import whole_pixels

OUT = np.empty((224, 224, 3), np.uint8)
TURN = 10


def crop(seed, data):
    TrainCrop().render(open_image(data, DecodeOptions()), seed, OUT)


def main():
    torch.set_num_threads(1)
    files = [path.read_bytes() for path in datasets.photos(datasets.parser(__doc__).parse_args().data)]
    tiled, raw = (list(map(Encoding(CacheOptions(mode), DecodeOptions()), files)) for mode in ("disk", "raw"))
    steps = {
        "Crop, resize and flip a plain file": (crop, files),
        "The same from tiles": (crop, tiled),
        "The same from raw pixels": (crop, raw),
        "Decode a whole file": (lambda _, data: whole_pixels(open_image(data, DecodeOptions()), 3), files),
        "libjpeg-turbo alone on a whole file": (lambda _, data: simplejpeg.decode_jpeg(data), files),
    }
    best = {(name, mode): np.full(len(files), np.inf) for name in steps for mode in ("auto", "off")}
    # Steps take turns every few images, because the machine's speed drifts within a second.
    for start in [*range(0, len(files), TURN)] * 4:
        for (name, mode), seconds in best.items():
            step, inputs = steps[name]
            with mock.patch.dict(os.environ, {VARIABLE: mode}):
                for seed, value in enumerate(inputs[start : start + TURN], start):
                    began = time.perf_counter()
                    step(seed, value)
                    seconds[seed] = min(seconds[seed], time.perf_counter() - began)
    print("| Step | With the kernel | Without |\n|---|---|---|")
    for name in steps:
        print(f"| {name} | {best[name, 'auto'].mean() * 1e6:.0f} | {best[name, 'off'].mean() * 1e6:.0f} |")


if __name__ == "__main__":
    main()
