import os
import pickle
import socket
import struct
import subprocess
import sys
import tarfile
import threading
import time

import fsspec
import numpy as np
import pytest
import scipy.io
import torch
from fsspec.implementations.local import LocalFileSystem

import lit_loaders
from lit_loaders import ArchiveSource, DataError, LmdbSource, ManifestSource, SampleError
from tests.support import (
    KINDS,
    encoded,
    evaluated,
    files_of,
    free_port,
    joined,
    make_folder,
    module,
    photo,
    same,
    wait_until,
    write_lmdb,
    write_shards,
    write_tar,
    write_zip,
)


@pytest.mark.parametrize("kind", KINDS)
def test_a_source_gives_the_folders_batches_and_resumes(pets, tmp_path, kind):
    spec = KINDS[kind](tmp_path, pets)
    data, folder = module(train=spec, valid=spec, num_workers={"train": 2, "valid": 0}), module(train=pets, valid=pets)
    assert same(joined(data.val_dataloader()), joined(folder.val_dataloader()))
    assert data.classes == (list("012") if kind in ("braces", "glob") else folder.classes)
    loader = data.train_dataloader()
    states, batches = zip(*((loader.state_dict(), batch) for batch in loader), strict=True)
    assert same(batches, list(folder.train_dataloader()))
    resumed = module(train=spec, cache="raw").train_dataloader()
    resumed.load_state_dict(states[3])
    assert same(list(resumed), batches[4:])


@pytest.mark.slow
def test_sources_work_in_a_fresh_interpreter(pets, tmp_path, command):
    command("pack", pets, tmp_path / "pets.arrow", "--workers=0")
    write_zip(tmp_path / "images.zip", files_of(pets))
    (tmp_path / "zipped.csv").write_text("".join(f"{name},{name[:3]}\n" for name in files_of(pets)))
    zipped = ManifestSource(tmp_path / "zipped.csv", images=tmp_path / "images.zip")
    specs = [pets, tmp_path / "pets.arrow", zipped]
    specs += [KINDS[kind](tmp_path, pets) for kind in ("lmdb", "tar", "parquet")]
    assert same(evaluated(specs), evaluated(specs, num_workers=1, pool={"start_method": "spawn"}))


@pytest.mark.linux
def test_an_hdf5_handle_that_was_used_in_the_parent(tmp_path):
    import h5py

    images = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), np.uint8)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["images"] = images

    class Stored(lit_loaders.Source):
        file = h5py.File(tmp_path / "a.h5")

        def __len__(self):
            return 40

        def __getitem__(self, index):
            return self.file["images"][index], index

    assert same(evaluated(Stored()), evaluated(Stored(), num_workers=2))


def test_lmdb_labels_from_a_pattern_a_manifest_pairs_or_a_function(tmp_path):
    image = encoded(photo(0))
    path = write_lmdb(tmp_path / "a", {"1_dog": image, "2_cat": image, "__len__": b"2"})
    assert evaluated(LmdbSource(path, key_pattern=r"_(\w+)"))[1].tolist() == [1, 0]
    assert evaluated(LmdbSource(path, manifest=[("2_cat", 5)]))[1].tolist() == [5]
    with pytest.raises(DataError, match="no labels"):
        module(path).setup()
    pairs = write_lmdb(tmp_path / "b", {"image-1": image, "label-1": b"3", "num-samples": b"1"})
    assert evaluated(pairs)[1].tolist() == [3]
    pickled = write_lmdb(tmp_path / "c", {"0": pickle.dumps((image, 7))})
    with pytest.raises(DataError, match="decode=FUNCTION"):
        evaluated(pickled)
    assert evaluated(LmdbSource(pickled, decode=pickle.loads), num_workers=1)[1].tolist() == [7]


def test_a_missing_extra_says_what_to_install(tmp_path, monkeypatch):
    path = write_lmdb(tmp_path / "a", {"a/1": b"x"})
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(ImportError, match="pip install lmdb"):
        evaluated(path)


def test_an_archive_with_split_folders_is_a_root(tmp_path):
    make_folder(tmp_path / "all/train", "ab", 3), make_folder(tmp_path / "all/val", "b", 2)
    data = module(
        write_zip(tmp_path / "a.zip", {f"all/{name}": data for name, data in files_of(tmp_path / "all").items()})
    )
    assert len(data.sample_names("train")) == 6
    assert joined(data.val_dataloader())[1].tolist() == [1, 1]


def test_webdataset_labels_in_json(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"0.png": encoded(photo(0), "PNG"), "0.json": b'{"kind": "owl"}'})
    assert ArchiveSource(path, label="json:kind").classes == ["owl"]


def test_faulty_archives_are_errors(pets, tmp_path):
    with pytest.raises(DataError, match="Decompress"):
        evaluated(write_tar(tmp_path / "a.tar.gz", files_of(pets), "w:gz"))
    with tarfile.open(write_tar(tmp_path / "a.tar", files_of(pets))) as archive:
        boundary = archive.getmembers()[20].offset
    for length in (boundary + 700, boundary + 100, boundary):
        os.truncate(tmp_path / "a.tar", length)
        with pytest.raises(DataError, match="cut off"):
            evaluated(tmp_path / "a.tar")
    with pytest.raises(FileNotFoundError, match="shard-003"):
        evaluated(write_shards(tmp_path, pets).replace("002", "003"))
    with pytest.raises(DataError, match=r"1\.jpg has an empty"):
        evaluated(write_tar(tmp_path / "b.tar", {"0.jpg": b"", "0.cls": b"1", "1.jpg": b""}))
    with write_zip(tmp_path / "a.zip", files_of(pets)).open("r+b") as file:
        file.seek(900)
        file.write(b"xx")
    with pytest.raises(SampleError, match=r"00\.jpg.*checksum"):
        evaluated(tmp_path / "a.zip")


@pytest.mark.parametrize(
    ("name", "folder", "key"),
    [("CIFAR10", "cifar-10-batches-py", "labels"), ("CIFAR100", "cifar-100-python", "fine_labels")],
)
def test_cifar(tmp_path, monkeypatch, name, folder, key):
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    (tmp_path / folder).mkdir()
    planes = np.random.default_rng(0).integers(0, 256, (20, 3072), np.uint8)
    for file in ["test_batch", "train", "test", *(f"data_batch_{number}" for number in range(1, 6))]:
        (tmp_path / folder / file).write_bytes(pickle.dumps({"data": planes, key: [0, 1] * 10}))
    for file in ("batches.meta", "meta"):
        (tmp_path / folder / file).write_bytes(
            pickle.dumps({"label_names": ["x", "a"], "fine_label_names": ["x", "a"]})
        )
    data = getattr(lit_loaders, f"{name}DataModule")(tmp_path, download=False, batch_size=4, normalize=False)
    data.prepare_data()
    assert data.classes == ["x", "a"]
    assert next(iter(data.train_dataloader()))[0].shape == (4, 3, 32, 32)
    assert same(joined(data.test_dataloader())[0], torch.from_numpy(planes).view(20, 3, 32, 32))
    assert len(data.val_dataloader())


@pytest.mark.parametrize(("name", "mean", "std"), [("MNIST", 0.1307, 0.3081), ("FashionMNIST", 0.2860, 0.3530)])
def test_mnist(tmp_path, name, mean, std):
    raw, images = tmp_path / name / "raw", np.random.default_rng(0).integers(0, 256, (20, 28, 28), np.uint8)
    raw.mkdir(parents=True)
    for prefix in ("train", "t10k"):
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 20, 28, 28) + images.tobytes())
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 20) + bytes([1, 2] * 10))
    data = getattr(lit_loaders, f"{name}DataModule")(tmp_path, download=False, num_workers=1)
    assert torch.allclose(
        joined(data.test_dataloader())[0], (torch.from_numpy(images)[:, None] / 255 - mean) / std, atol=1e-5
    )
    assert data.num_classes == 10
    assert next(iter(data.train_dataloader()))[0].shape == (18, 1, 28, 28)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("LOC_val_solution.csv", "ImageId,PredictionString\nv2,n01 1 2 3 4\nv1,n02 1 2 3 4 n02 5 6 7 8\n"),
        ("imagenet_2012_validation_synset_labels.txt", "n02\nn01\n"),
        ("val.txt", "v1.JPEG 1\nv2.JPEG 0\n"),
        ("ILSVRC2012_validation_ground_truth.txt", "1\n2\n"),
    ],
)
def test_imagenet_with_a_flat_validation_folder(tmp_path, name, text):
    root = make_folder(tmp_path / "imagenet/train", ["n01", "n02"], 2).parent
    (root / "val").mkdir()
    for number in (1, 2):
        photo(number).save(root / f"val/v{number}.JPEG")
    scipy.io.savemat(root / "meta.mat", {"synsets": np.array([(1, "n02"), (2, "n01")], [("ID", "O"), ("WNID", "O")])})
    (root / name).write_text(text)
    assert joined(lit_loaders.ImageNetDataModule(root, num_workers=0).val_dataloader())[1].tolist() == [1, 0]


class Unsteady(LocalFileSystem):
    """Each file's first read fails, and reads take a while."""

    protocol, seen, threads = "unsteady", set(), set()

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("unsteady://")

    def cat_file(self, path, **span):
        self.threads.add(threading.get_ident())
        if path not in self.seen:
            self.seen.add(path)
            raise ConnectionResetError
        time.sleep(0.01)
        return super().cat_file(path, **span)


@pytest.mark.slow
def test_remote_reads_overlap_and_passing_errors_are_retried(pets):
    fsspec.register_implementation("unsteady", Unsteady, clobber=True)
    assert same(evaluated(f"unsteady://{pets}", num_workers=1), evaluated(pets))
    assert same(evaluated(f"unsteady://{pets}"), evaluated(pets))
    assert len(Unsteady.threads) >= 4


@pytest.fixture
def s3(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    # Small pages, so that every listing takes several.
    server = subprocess.Popen(command, env=os.environ | {"MOTO_S3_DEFAULT_MAX_KEYS": "10"}, stderr=subprocess.DEVNULL)

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        assert wait_until(listening, 60)
        yield {"endpoint_url": f"http://127.0.0.1:{port}", "key": "dummy", "secret": "dummy"}
    finally:
        server.kill()
        server.wait()


@pytest.mark.slow
def test_folders_manifests_and_shards_on_s3(pets, tmp_path, s3):
    store, expected = fsspec.filesystem("s3", **s3), evaluated(pets)
    store.mkdir("bucket")
    store.pipe({f"bucket/pets/val/{name}": data for name, data in files_of(pets).items()})
    store.pipe("bucket/pets/list.csv", "".join(f"val/{name},{name[:3]}\n" for name in files_of(pets)).encode())
    write_shards(tmp_path, pets)
    store.pipe({f"bucket/shards/{path.name}": path.read_bytes() for path in tmp_path.glob("*.tar")})
    assert same(joined(module("s3://bucket/pets", storage_options=s3, num_workers=2).val_dataloader()), expected)
    for url in ("pets/list.csv", "shards/shard-{000..002}.tar", "shards/*.tar"):
        assert same(evaluated(f"s3://bucket/{url}", storage_options=s3, num_workers=1), expected)
    assert same(evaluated("s3://bucket/pets/val", storage_options=s3, num_workers=1, cache="disk"), expected)
    with pytest.raises(FileNotFoundError, match="s3://bucket/none"):
        evaluated("s3://bucket/none", storage_options=s3)


def test_stray_files_do_not_change_an_archives_classes(pets, tmp_path):
    files, image = files_of(pets), encoded(photo(0))
    wrapped = {f"pets/{name}": data for name, data in files.items()} | {
        "pets/cover.jpg": image,
        "pets/ant/00.json": b"[]",
    }
    assert same(evaluated(write_zip(tmp_path / "a.zip", wrapped)), evaluated(pets))
    split = {f"train/{name}": data for name, data in files.items()} | {"test1/1.jpg": image}
    with pytest.warns(UserWarning, match="test1"):
        assert module(write_zip(tmp_path / "b.zip", split)).classes == ["ant", "bee", "cat"]


def test_arrays_keep_the_order_of_their_classes_and_binary_lmdb_labels_are_refused(tmp_path):
    source = lit_loaders.ArraySource(np.zeros((2, 8, 8), np.uint8), ["dog", "cat"], classes=["dog", "cat"])
    assert evaluated(source)[1].tolist() == [0, 1]
    with pytest.raises(DataError, match="binary label"):
        evaluated(write_lmdb(tmp_path / "a", {"image-1": encoded(photo(0)), "label-1": struct.pack("<i", 200)}))
