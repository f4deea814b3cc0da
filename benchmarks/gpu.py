"""Real training, on tensors that stay on the device, on our loader and on a stock DataLoader.

The first shows how fast the device can go. A loader's idle share is how far it falls short of that.
"""

import argparse
import logging
import time
import warnings
from functools import partial
from pathlib import Path

import torch
import torchvision
from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks import datasets, peers
from benchmarks.race import in_child
from benchmarks.recipes import trivial_augment
from lit_loaders import ImageDataModule, Mix
from lit_loaders.pool.cores import auto_workers, usable_cores


class Timed(LightningModule):
    """A classifier that trains for `seconds` after its warm-up steps, and counts the images."""

    def __init__(self, options):
        super().__init__()
        self.options, self.images, self.began, self.rate = options, 0, None, None
        self.network = torchvision.models.get_model(options.model, num_classes=datasets.CLASSES)
        self.network.to(memory_format=torch.channels_last)

    def training_step(self, batch, batch_index):
        images = batch[0].contiguous(memory_format=torch.channels_last)
        return torch.nn.functional.cross_entropy(self.network(images), batch[1])

    def on_train_batch_end(self, outputs, batch, batch_index):
        self.images += len(batch[1])
        if self.global_step == self.options.warm_up:
            self.images, self.began = 0, self.now()
        elif self.began and time.perf_counter() - self.began > self.options.seconds:
            self.rate, self.trainer.should_stop = self.images / (self.now() - self.began), True

    def now(self):
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)


def fit(options, loader=None, datamodule=None):
    model = Timed(options)
    precision = "bf16-mixed" if options.device == "cuda" else "32-true"
    trainer = Trainer(
        accelerator=options.device, devices=1, precision=precision, max_epochs=-1, barebones=True, benchmark=True
    )
    trainer.fit(model, loader, datamodule=datamodule)
    return model.rate


def resident(options, root):
    images = torch.randn(options.batch_size, 3, options.size, options.size, device=options.device)
    labels = torch.randint(datasets.CLASSES, (options.batch_size,), device=options.device)
    batch = images.contiguous(memory_format=torch.channels_last), labels
    return fit(options, DataLoader([batch] * (options.files // options.batch_size), batch_size=None)), None


def ours(options, root, **settings):
    sizes = {"batch_size": options.batch_size, "image_size": options.size, "num_workers": options.workers}
    data = ImageDataModule(root, valid_fraction=0, **sizes, **settings)
    return fit(options, datamodule=data), data.report().verdict


def stock(options, root, transform=None):
    crop = [transforms.RandomResizedCrop(options.size), transforms.RandomHorizontalFlip()]
    dataset = ImageFolder(root, transform or transforms.Compose([*crop, *peers.TO_FLOAT]))
    settings = {"num_workers": options.workers, "pin_memory": options.device == "cuda", "persistent_workers": True}
    return fit(options, DataLoader(dataset, options.batch_size, shuffle=True, drop_last=True, **settings)), None


def ours_recipe(options, root):
    """The whole recipe of torchvision's IMAGENET1K_V2 weights. Erasing and mixing run on the device."""
    return ours(options, root, train_transform=trivial_augment(options.size), batch_transform=Mix(mixup=0.2, cutmix=1))


def stock_recipe(options, root):
    """The same recipe, without its mixing."""
    return stock(options, root, trivial_augment(options.size))


CONTENDERS = {
    "resident": resident,
    "ours": ours,
    "stock": stock,
    "ours-recipe": ours_recipe,
    "stock-recipe": stock_recipe,
    "ours-floats": partial(ours, train_transform=peers.STOCK_CROP_TO_FLOAT),
    "ours-disk": partial(ours, cache="disk"),
}


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a folder of JPEG photos; without one, some are drawn")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--loaders", nargs="+", choices=list(CONTENDERS)[1:], default=list(CONTENDERS)[1:5])
    parser.add_argument("--workers", type=int, default=auto_workers(usable_cores()), help="for each loader")
    parser.add_argument("--seconds", type=float, default=25, help="of training on each")
    parser.add_argument("--warm-up", type=int, default=10, help="steps before the clock starts")
    parser.add_argument("--files", type=int, default=51_200, help="how many files the photos are repeated to")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--size", type=int, default=224)
    return parser.parse_args()


def main():
    options = arguments()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    # Each run is a process of its own, and this one must not start CUDA before it forks them.
    if options.device == "cuda" and not in_child(torch.cuda.is_available):
        raise SystemExit("There is no CUDA device. Pass --device cpu to run without one.")
    device = in_child(torch.cuda.get_device_name) if options.device == "cuda" else "the CPU"
    print(
        f"{options.model} on {device}, torch {torch.__version__}, {options.workers} workers, {usable_cores()} cores\n"
    )
    print("| Batches from | Images/s | Device idle | The report |\n|---|---|---|---|")
    with datasets.scratch() as folder:
        originals = datasets.photos(options.data) if options.data else datasets.drawn(folder / "drawn")
        root, best = datasets.repeated(originals, folder / "images", options.files, link=True), None
        for name in ("resident", *options.loaders):
            rate, verdict = in_child(partial(CONTENDERS[name], options, root))
            best = best or rate
            print(f"| {name} | {rate:.0f} | {max(0, 1 - rate / best):.0%} | {verdict or ''} |", flush=True)


if __name__ == "__main__":
    main()
