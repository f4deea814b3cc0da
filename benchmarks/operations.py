"""Each native operation beside its library, in microseconds on one core for an RGB photo of 224 x 224."""

import time
from functools import partial

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision.transforms import functional as F

from benchmarks import datasets
from lit_loaders.transforms.native.runner import StepRunner

ROTATION = {"angle": 25, "fillcolor": (124, 116, 104)}
OPERATIONS = {
    "Brightness": lambda image: F.adjust_brightness(image, 1.3),
    "Contrast": lambda image: F.adjust_contrast(image, 1.3),
    "Saturation": lambda image: F.adjust_saturation(image, 1.3),
    "Hue": lambda image: F.adjust_hue(image, 0.1),
    "Grey, in three channels": lambda image: F.rgb_to_grayscale(image, 3),
    "Sharpness": lambda image: F.adjust_sharpness(image, 1.3),
    "Solarize": ImageOps.solarize,
    "Equalize": ImageOps.equalize,
    "Pillow's `GaussianBlur(1.5)`": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    "torchvision's `gaussian_blur`, size 23, sigma 1.5": lambda image: F.gaussian_blur(image, 23, 1.5),
    "Rotation, nearest": lambda image: image.rotate(resample=Image.Resampling.NEAREST, **ROTATION),
    "Rotation, bilinear": lambda image: image.rotate(resample=Image.Resampling.BILINEAR, **ROTATION),
    "Rotation, bicubic": lambda image: image.rotate(resample=Image.Resampling.BICUBIC, **ROTATION),
}
PHOTOS = 40
RUNS = 5


def timed(call):
    began = time.perf_counter()
    result = call()
    return result, time.perf_counter() - began


def main():
    torch.set_num_threads(1)
    paths = datasets.photos(datasets.parser(__doc__).parse_args().data)[:PHOTOS]
    images = [Image.open(path).convert("RGB").resize((224, 224)) for path in paths]
    runner = StepRunner()
    print("| Operation | Library | Native | Mean error | Largest error |\n|---|---|---|---|---|")
    for name, operation in OPERATIONS.items():
        seconds = np.empty((len(images), RUNS, 2))
        errors = []
        for number, image in enumerate(images):
            native = partial(runner.run, [operation], np.asarray(image), 3, marks=True)
            for run in range(RUNS):
                expected, seconds[number, run, 0] = timed(partial(operation, image))
                pixels, seconds[number, run, 1] = timed(native)
            errors.append(np.abs(pixels.array - np.asarray(expected, int)))
        library, ours = seconds.min(axis=1).mean(axis=0) * 1e6
        print(f"| {name} | {library:.0f} | {ours:.0f} | {np.mean(errors):.2g} | {np.max(errors)} |", flush=True)


if __name__ == "__main__":
    main()
