"""Where one core's time goes, in microseconds an image. Each image counts with its best of four interleaved runs."""

import time
from unittest import mock

import numpy as np
import simplejpeg
import torch
from torchvision.transforms import RandAugment

from benchmarks import datasets
from lit_loaders import CacheOptions, DecodeOptions, TrainCrop
from lit_loaders.images import tiles
from lit_loaders.images.opening import open_image
from lit_loaders.images.pillow import to_pil
from lit_loaders.packs.encode import Encoding
from lit_loaders.transforms.resize import mirror, resize

OUT = np.empty((224, 224, 3), np.uint8)


def decode_crop(seed, data):
    picture = open_image(data, DecodeOptions())
    return picture.region(TrainCrop().choose(picture.height, picture.width, seed)[0])


def resize_and_flip(seed, pixels):
    resize(pixels, OUT, "bilinear")
    if seed % 2:
        mirror(OUT)


def main():
    torch.set_num_threads(1)
    files = [path.read_bytes() for path in datasets.photos(datasets.parser(__doc__).parse_args().data)]
    tiled = list(map(Encoding(CacheOptions(), DecodeOptions()), files))
    with mock.patch.object(tiles, "decompress", wraps=tiles.decompress) as spy:
        crops = [decode_crop(seed, data) for seed, data in enumerate(tiled)]
    streams, augment = [call.args for call in spy.call_args_list], RandAugment()
    steps = {
        "decode all": (lambda _, data: simplejpeg.decode_jpeg(data), files),
        "decode to the crop's last row": (decode_crop, files),
        "decode the crop's tiles": (decode_crop, tiled),
        "... of which libjpeg-turbo": (lambda _, stream: tiles.decompress(*stream), streams),
        "resize and flip": (resize_and_flip, crops),
        "RandAugment": (
            lambda seed, image: torch.default_generator.manual_seed(seed) and augment(image),
            [to_pil(pixels).resize((224, 224)) for pixels in crops],
        ),
    }
    best = {name: np.full(len(inputs), np.inf) for name, (_, inputs) in steps.items()}
    for _ in range(4):
        for name, (step, inputs) in steps.items():
            for seed, value in enumerate(inputs):
                began = time.perf_counter()
                step(seed, value)
                best[name][seed] = min(best[name][seed], time.perf_counter() - began)
    for name, seconds in best.items():
        print(f"| {name} | {seconds.mean() * 1e6:.0f} |")
    share = sum(len(stream[0]) for stream in streams) / sum(map(len, tiled))
    print(f"The tiles under a crop hold {share:.0%} of the bytes.")


if __name__ == "__main__":
    main()
