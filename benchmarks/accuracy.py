"""Pixels and accuracy beside Pillow and a stock DataLoader. DATA needs a labels.csv of `path,label` (ImageNet-1k)."""

import csv
import logging
import shutil
import statistics
import warnings

import numpy as np
import timm
import torch
from lightning.pytorch import Trainer, seed_everything
from PIL import Image, ImageOps
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks import datasets, peers
from benchmarks.race import WORKERS
from lit_loaders import DecodeOptions, ImageDataModule, TrainCrop
from lit_loaders.classifier.module import Classifier
from lit_loaders.images.opening import open_image
from tests.support.jpegs import drawing

MODEL = "resnet18.a1_in1k"
FIRST_CLASS_THAT_IS_NO_ANIMAL = 398


def evaluation(rows):
    images, labels = (torch.cat(member) for member in zip(*peers.ours(rows, "valid"), strict=True))
    crops = [np.asarray(peers.PILLOW_EVAL(Image.open(path).convert("RGB"))) for path, _ in rows]
    theirs = torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)
    errors = (images.float() - theirs).abs().mean((1, 2, 3))
    print(f"evaluation pixels against Pillow: mean error {errors.mean():.4f}, worst image {errors.max():.4f}")
    ours, cached = (torch.cat([x for x, _ in peers.ours(rows, cache=cache)]).float() for cache in (None, "disk"))
    errors = (ours - cached).abs().mean((1, 2, 3))
    print(f"training crops with cache='disk' against none: mean error {errors.mean():.3f}, worst {errors.max():.2f}")
    model, normalise = timm.create_model(MODEL, pretrained=True).eval(), transforms.Normalize(peers.MEAN, peers.STD)
    batches = {
        "ours": [x for x, _ in peers.ours(rows, "valid", normalize=True)],
        "Pillow": normalise(theirs / 255).split(64),
    }
    for name, inputs in batches.items():
        with torch.inference_mode():
            right = (torch.cat([model(batch).argmax(1) for batch in inputs]) == labels).sum()
        print(f"top-1 of {MODEL}, {name}: {right} of {len(rows)} ({right / len(rows):.1%})")


def training_crops(title, paths, seeds):
    errors, out = [], np.empty((224, 224, 3), np.uint8)
    for number, path in enumerate(paths):
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        for seed in range(number * seeds, (number + 1) * seeds):
            crop = TrainCrop(flip=0, interpolation=["bilinear", "bicubic"][seed % 2])
            crop.render(open_image(path.read_bytes(), DecodeOptions()), seed, out)
            top, left, bottom, right = crop.choose(image.height, image.width, seed)[0]
            theirs = image.crop((left, top, right, bottom)).resize(
                (224, 224), Image.Resampling[crop.interpolation.upper()]
            )
            errors.append(np.abs(out - np.asarray(theirs, float)).mean())
    print(f"training crops of {title} against Pillow: mean error {np.mean(errors):.3f}, worst {max(errors):.2f}")


def drawings(folder, count=60):
    """Saturated shapes and thin lines, at odd sizes and in each chroma subsampling."""
    folder.mkdir()
    for number in range(count):
        dice = np.random.default_rng(number)
        pixels = drawing(dice, *(2 * dice.integers(20, 350, size=2) + 1).tolist())
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90, subsampling=number % 3)
    return sorted(folder.iterdir())


def animals_and_things(rows, root):
    for number, (path, label) in enumerate(rows):
        folder = (
            root
            / ("train" if number % 5 < 3 else "valid")
            / ("animal" if label < FIRST_CLASS_THAT_IS_NO_ANIMAL else "thing")
        )
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / path.name)
    return root


def fine_tune(root, seed, ours, size=64):
    seed_everything(seed, verbose=False)
    model = Classifier(2, f"timm/{MODEL}", pretrained=True, lr=0.002)
    trainer = Trainer(
        max_epochs=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        check_val_every_n_epoch=2,
        num_sanity_val_steps=0,
    )
    if ours:
        crop = TrainCrop(scale=(0.3, 1))
        trainer.fit(
            model, ImageDataModule(root, batch_size=16, image_size=size, train_transform=crop, num_workers=WORKERS)
        )
    else:
        train = [transforms.RandomResizedCrop(size, (0.3, 1)), transforms.RandomHorizontalFlip()]
        valid = [transforms.Resize(int(size / 0.875)), transforms.CenterCrop(size)]
        train, valid = (
            ImageFolder(root / name, transforms.Compose([*steps, *peers.TO_FLOAT]))
            for name, steps in (("train", train), ("valid", valid))
        )
        trainer.fit(model, DataLoader(train, 16, True, num_workers=WORKERS, drop_last=True), DataLoader(valid, 16))
    return trainer.callback_metrics["val_acc"].item()


def main():
    data = datasets.parser(__doc__).parse_args().data
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with (data / "labels.csv").open() as file:
        rows = [(data / row["path"], int(row["label"])) for row in csv.DictReader(file)]
    with datasets.scratch() as folder:
        evaluation(rows)
        photos = [path for path, _ in rows]
        training_crops("photos", photos, 2)
        training_crops("saturated drawings", drawings(folder / "drawings"), 4)
        training_crops("12-megapixel mosaics", datasets.mosaics(photos, folder / "mosaics"), 4)
        root = animals_and_things(rows, folder / "task")
        for name, ours in (("ours", True), ("DataLoader", False)):
            scores = [fine_tune(root, seed, ours) for seed in range(4)]
            print(f"fine-tuning, {name}: {statistics.mean(scores):.1%} +- {statistics.stdev(scores):.1%}")


if __name__ == "__main__":
    main()
