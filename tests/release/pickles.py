"""The objects that users pickle, and a way to keep those pickles as fixtures.

A pickled source holds absolute paths and the times of its files. Both differ in every checkout, so they are stored as
persistent ids, and filled in again on loading.
"""

import os
import pickle
import shutil
from pathlib import Path

import torch
from torchvision import transforms

import lit_loaders
from lit_loaders import ArchiveSource, FolderSource, LmdbSource, ManifestSource, ParquetSource
from tests.support import files_of, hugging_face, joined, module, write_lmdb, write_tar

_FOLDER = "<folder>"
_COPIED_IMAGES = "parquet_images.bytes"
# A model that is served holds the preprocessing of its checkpoint.
_SERVED = "preprocess"


def _stamp(path):
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class _Pickler(pickle.Pickler):
    def __init__(self, file, folder, renamed):
        super().__init__(file)
        self.folder = str(folder)
        self.renamed = renamed
        self.stamps = [(_stamp(path), str(path)) for path in [folder, *folder.rglob("*"), *renamed]]

    def portable(self, text):
        for path, name in self.renamed.items():
            text = text.replace(str(path), f"{_FOLDER}/{name}")
        return text.replace(self.folder, _FOLDER)

    def persistent_id(self, value):
        if type(value) is str and self.portable(value) != value:
            # As bytes, which are not offered to this method again as text.
            return b"text " + self.portable(value).encode()
        if isinstance(value, Path):
            return b"path " + self.portable(str(value)).encode()
        if type(value) is list and all(type(member) is int for member in value):
            for stamp, path in self.stamps:
                if value == stamp:
                    return b"stamp " + self.portable(path).encode()
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file, folder):
        super().__init__(file)
        self.folder = str(folder)

    def persistent_load(self, identifier):
        kind, _, text = identifier.decode().replace(_FOLDER, self.folder).partition(" ")
        if kind == "stamp":
            return _stamp(text)
        if kind == "path":
            return Path(text)
        return text


def load(folder, name):
    with (folder / "pickles" / f"{name}.pickle").open("rb") as file:
        return _Unpickler(file, folder).load()


def results(pickled, folder):
    """The images and labels that a pickled object gives, as tensors."""
    if isinstance(pickled, lit_loaders.ImageDataModule):
        return joined(pickled.train_dataloader()) + joined(pickled.val_dataloader())
    if isinstance(pickled, lit_loaders.Source):
        return joined(module(valid=pickled).val_dataloader())
    return [pickled(folder / "images/ant/00.jpg")]


def _sources(folder):
    images = folder / "images"
    files = files_of(images)
    rows = [f"{name},{name[:3]},{name[:3]}|{number % 2},{number}" for number, name in enumerate(files)]
    (folder / "table.csv").write_text("\n".join(["file,kind,tags,age", *rows]) + "\n")
    (folder / "sparse.csv").write_text("".join(f"{name},{number % 2 * 40}\n" for number, name in enumerate(files)))
    write_lmdb(folder / "images.lmdb", files)
    (folder / "images.lmdb/lock.mdb").unlink()
    hugging_face(images).to_parquet(folder / "images.parquet")
    return {
        "folder": FolderSource(images),
        "manifest": ManifestSource(folder / "table.csv", images=images, label="kind"),
        "multi_label": ManifestSource(folder / "table.csv", images=images, label="tags"),
        "with_warning": ManifestSource(folder / "sparse.csv", images=images),
        "archive": ArchiveSource(write_tar(folder / "images.tar", files)),
        "folder_in_archive": FolderSource(folder / "images.tar"),
        "lmdb": LmdbSource(folder / "images.lmdb"),
        "parquet": ParquetSource(folder / "images.parquet"),
    }


def _datamodules(folder):
    recipe = transforms.Compose([transforms.RandomResizedCrop(12), transforms.ToTensor()])
    following = lit_loaders.ImageDataModule(folder / "images", batch_size=4, num_workers=0, train_transform=recipe)
    with_options = module(
        train=ManifestSource(folder / "table.csv", images=folder / "images", label="kind"),
        valid=folder / "images",
        seed=4,
        train_transform=lit_loaders.TrainCrop(scale=(0.5, 1)),
        eval_transform=lit_loaders.WholeImage(),
        batch_transform=lit_loaders.Mix(erase=0.5),
        sampling=lit_loaders.Sampling(balanced=True),
        decode=lit_loaders.DecodeOptions(channels=1),
        pool=lit_loaders.PoolOptions(look_ahead=2),
        shard=lit_loaders.Shard(0, 2),
    )
    return {"following_training": following, "with_options": with_options}


def record(folder):
    """Pickles a source of each kind, two DataModules and a served model's preprocessing, and saves their results."""
    objects = _sources(folder) | _datamodules(folder)
    objects[_SERVED] = lit_loaders.load_classifier(folder / "train.ckpt").preprocess
    # ParquetSource reads a copy of its images in the cache.
    (copied,) = Path(os.environ["LIT_LOADERS_CACHE"]).rglob("*.bytes")
    shutil.copyfile(copied, folder / _COPIED_IMAGES)
    (folder / "pickles").mkdir()
    for name, value in objects.items():
        with (folder / "pickles" / f"{name}.pickle").open("wb") as file:
            _Pickler(file, folder, {copied: _COPIED_IMAGES}).dump(value)
    torch.save({name: results(load(folder, name), folder) for name in objects}, folder / "pickles/results.pt")
