import json
import multiprocessing
import os
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from torchvision.datasets import ImageFolder

from lit_loaders import DataError, SampleError, Source
from lit_loaders.packs import build, encode, layout, reader
from tests.support import encoded, error_between, evaluated, joined, module, photo, same


def packs(tmp_path):
    return sorted((tmp_path / "cache/packs").glob("*.arrow"))


@pytest.fixture
def pack(pets, tmp_path):
    module(pets, cache="disk").setup()
    return shutil.copy(packs(tmp_path)[0], tmp_path / "pets.arrow")


@pytest.fixture
def encodings(monkeypatch):
    calls, original = [], encode.Encoding.__call__
    monkeypatch.setattr(encode.Encoding, "__call__", lambda *given: calls.append(1) or original(*given))
    return calls


@pytest.mark.parametrize(("cache", "tolerance"), [("disk", 0.5), ("raw", 0), ({"max_side": 48, "quality": 95}, 12)])
@pytest.mark.slow
def test_a_cache_changes_neither_order_nor_crops_nor_checkpoints(pets, cache, tolerance):
    plain, cached = (
        module(pets, cache=mode, image_size=32, valid_fraction=0.2, num_workers=2) for mode in (None, cache)
    )
    (images, labels), (cached_images, cached_labels) = (joined(data.train_dataloader()) for data in (plain, cached))
    assert same(labels, cached_labels)
    assert error_between(images, cached_images) <= tolerance
    assert same(joined(plain.val_dataloader()), joined(cached.val_dataloader()))
    assert plain.state_dict() == cached.state_dict()


@pytest.mark.slow
def test_real_photos_are_tiled_almost_without_loss_or_growth(real_data, tmp_path):
    files = [(path, 0) for path in sorted((real_data / "imagenet-sample").glob("*.JPEG"))[::4]]
    plain, cached = (
        joined(module(train=files, image_size=224, cache=mode).train_dataloader())[0] for mode in (None, "disk")
    )
    assert error_between(plain, cached) <= 0.2
    assert packs(tmp_path)[0].stat().st_size <= 1.05 * sum(path.stat().st_size for path, _ in files)


def test_other_formats_are_not_made_lossy(tmp_path):
    files = [(tmp_path / name, 0) for name in ("a.png", "b.bmp", "c.tif")]
    for (path, _), mode in zip(files, ("RGBA", "RGB", "CMYK"), strict=True):
        photo(0).convert(mode).save(path)
    assert same(*(joined(module(train=files, cache=mode).train_dataloader()) for mode in (None, "disk")))


def test_a_pack_is_built_once_and_again_when_data_or_settings_change(pets, tmp_path, encodings):
    module(pets, cache="disk").setup()
    built, (first,) = len(encodings), packs(tmp_path)
    module(pets, cache="disk", batch_size=2).setup()
    assert len(encodings) == built
    Image.new("RGB", (30, 30)).save(pets / "ant/00.jpg")
    assert joined(module(pets, cache="disk", sampling="sequential").train_dataloader())[0][0].max() == 0
    assert len(packs(tmp_path)) == 1
    assert not first.exists()
    assert [evaluated(pets, cache="disk", image_size=size)[0].shape[3] for size in (8, 12)] == [8, 12]


@pytest.mark.slow
def test_a_pack_is_a_source_and_a_plain_arrow_file(pack, pets):
    table = pa.ipc.open_file(pack).read_all()
    assert table["name"][0].as_py() == "ant/00.jpg"
    assert table["label"].to_pylist() == [0] * 12 + [1] * 12 + [2] * 12
    assert module(pack).classes == ["ant", "bee", "cat"]
    assert same(evaluated(pack, num_workers=1), evaluated(pack))
    assert error_between(evaluated(pack)[0], evaluated(pets)[0]) < 1


def test_a_dataset_needs_a_key_and_a_source_is_stamped_by_its_contents(pets, tmp_path):
    opaque = ImageFolder(pets, loader=Image.open)
    with pytest.raises(ValueError, match="key"):
        module(train=opaque, cache="disk").setup()
    other = ImageFolder(pets, target_transform=lambda label: 2 - label, loader=Image.open)
    data = module(valid={"a": opaque, "b": other}, cache={"key": "v1"})
    assert [joined(loader)[1][0].item() for loader in data.val_dataloader()] == [0, 2]

    class Flat(Source):
        def __init__(self, level):
            self.level = level

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return np.full((20, 20, 3), self.level, np.uint8), 0

    assert [evaluated(Flat(level), cache="raw")[0].max() for level in (5, 9)] == [5, 9]


def test_bad_samples_are_raised_or_skipped_as_without_a_cache(pets):
    (pets / "bee/03.jpg").write_bytes(encoded(photo(0))[:-200] + b"\xff\xd9")
    with pytest.raises(SampleError, match=r"bee/03\.jpg"):
        module(pets, cache="disk", num_workers=1).setup()
    (pets / "bee/03.jpg").write_bytes(b"no image")
    assert same(
        *(joined(module(pets, cache=mode, image_size=32, on_error="skip").train_dataloader()) for mode in (None, "raw"))
    )
    with pytest.raises(SampleError, match=r"bee/03\.jpg"):
        list(module(pets, cache="raw").train_dataloader())


def in_child(action):
    child = multiprocessing.get_context("fork").Process(target=action)
    child.start()
    child.join()
    return child.exitcode


@pytest.mark.linux
def test_a_killed_build_goes_on_where_it_stopped(pets, tmp_path, monkeypatch, encodings):
    monkeypatch.setattr(build, "_BATCH_ROWS", 5)
    monkeypatch.setattr(build, "_PROBES", 1)

    def killed():
        original = build._record_batch
        build._record_batch = lambda *given: os.kill(os.getpid(), 9) if given[1].start == 25 else original(*given)
        module(pets, cache="raw").setup()

    assert in_child(killed) == -9
    assert not packs(tmp_path)
    (draft,) = (tmp_path / "cache/packs").glob("*.partial")
    os.truncate(draft, draft.stat().st_size - 100)
    with pytest.raises(DataError, match="not a whole pack"):
        evaluated(draft)
    assert same(*(joined(module(pets, cache=mode, image_size=32).train_dataloader()) for mode in (None, "raw")))
    assert len(encodings) == 1 + 36 - 20


@pytest.mark.linux
def test_no_room_is_a_clear_error_before_and_during_a_build(pets, tmp_path, monkeypatch):
    import resource

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"disk is full.*needs about"):
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        module(pets, cache="raw").setup()

    def runs_out():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        with pytest.raises(OSError, match="disk is full"):
            module(pets, cache="raw").setup()

    assert in_child(runs_out) == 0
    assert not packs(tmp_path)


@pytest.mark.slow
def test_a_cut_or_damaged_pack_is_an_error_or_reads_the_same(pack):
    original, expected = pack.read_bytes(), evaluated(pack)
    for length in (0, 5, 400, len(original) // 2, len(original) - 1):
        pack.write_bytes(original[:length])
        with pytest.raises(DataError, match="not a whole pack"):
            evaluated(pack)
    for at in [*range(8, 1600, 29), len(original) // 2, *range(len(original) - 2400, len(original), 37)]:
        pack.write_bytes(original[:at] + bytes([original[at] ^ 0x11]) + original[at + 1 :])
        try:
            assert same(evaluated(pack), expected)
            assert module(pack).sample_names("train")[35].endswith("cat/11.jpg")
        except (DataError, SampleError) as error:
            assert "pack" in str(error)


def test_a_cut_cache_is_built_again(pets, pack, tmp_path):
    os.truncate(packs(tmp_path)[0], 1000)
    assert len(list(module(pets, cache="disk").train_dataloader())) == 9


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    schema = pa.schema([("image", pa.large_binary())], {"lit_loaders": json.dumps({"version": layout.VERSION + 1})})
    pa.ipc.new_file(tmp_path / "new.arrow", schema).close()
    with pytest.raises(DataError, match=r"version 2.*Upgrade"):
        evaluated(tmp_path / "new.arrow")


@pytest.mark.linux
def test_the_system_hears_of_samples_before_they_are_read(pack, monkeypatch):
    hinted = []
    monkeypatch.setattr(reader.PackSource, "will_need", lambda _, indices: hinted.extend(indices))
    loader = module(pack).train_dataloader()
    next(iter(loader))
    loader.set_epoch(0)
    assert set(list(loader.sampler)[16:20]) <= set(hinted)
