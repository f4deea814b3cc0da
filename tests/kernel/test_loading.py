"""The kernel within a loader: what goes to it, what happens to files that it declines, and life without it."""

import re
import time

import numpy as np
import pytest
from PIL import Image

from lit_loaders import EvalCrop, SampleError, Source, TrainCrop
from lit_loaders.diagnostics.report import make_report
from lit_loaders.diagnostics.stats import LoaderStats
from lit_loaders.images.lazy import Box
from lit_loaders.kernel import build, library
from lit_loaders.loading.worker import modes
from lit_loaders.pool.cores import core_share
from tests.support import encoded, error_between, evaluated, joined, module, photo, rendered, same


@pytest.fixture
def calls(monkeypatch):
    """The number of requests in each call to the kernel."""
    counts, render = [], library.Kernel.render
    monkeypatch.setattr(library.Kernel, "render", lambda *given: counts.append(given[2]) or render(*given))
    return counts


@pytest.mark.parametrize("cache", [None, "disk", "raw"])
def test_one_call_serves_a_whole_task(pets, calls, cache):
    data = module(pets, batch_size=12, cache=cache)
    list(data.train_dataloader())
    assert calls == [12, 12, 12]
    assert f"The native kernel is in use ({library.kernel().variant})." in str(data.report())
    assert "declined" not in data.report().kernel


@pytest.mark.parametrize("workers", [0, 2])
def test_declined_files_load_as_without_the_kernel_and_are_counted(pets, monkeypatch, workers):
    photo(1).save(pets / "ant/00.jpg", progressive=True)
    photo(2).convert("CMYK").save(pets / "bee/00.jpg")
    photo(3).save(pets / "cat/00.jpg", keep_rgb=True)
    (pets / "cat/01.jpg").write_bytes(encoded(photo(4))[:-2] + b"\0\0\0\xff\xd9")
    photo(5).save(pets / "cat/02.png")
    data = module(valid=pets, num_workers=workers)
    images, labels = joined(data.val_dataloader())
    assert data.report().splits["valid"]["declined"] == 4
    assert "It declined 4 of 37 samples" in str(data.report())
    monkeypatch.setenv(library.VARIABLE, "off")
    expected = evaluated(pets)
    assert same(labels, expected[1])
    assert (images.int() - expected[0]).abs().max() <= 1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_damaged_file_keeps_its_message_and_is_skipped_alone(pets, monkeypatch, workers):
    def message():
        with pytest.raises(SampleError) as raised:
            evaluated(pets, num_workers=workers)
        return str(raised.value).partition("\n")[0]

    sound, file = evaluated(pets)[0], pets / "bee/02.jpg"
    file.write_bytes(file.read_bytes()[:700] + b"\xff\xd9")
    assert same(evaluated(pets, num_workers=workers, on_error="skip")[0], sound[np.arange(36) != 14])
    assert re.search(r"bee/02.jpg.*the JPEG is damaged", with_kernel := message())
    monkeypatch.setenv(library.VARIABLE, "off")
    assert message() == with_kernel


def test_the_slowest_sample_is_not_the_one_that_happened_to_run_the_queue(pets, monkeypatch):
    render = library.Kernel.render
    monkeypatch.setattr(library.Kernel, "render", lambda *given: time.sleep(0.3) or render(*given))
    monkeypatch.setattr(modes, "_MAX_QUEUED_BYTES", 30_000)
    list((data := module(pets, batch_size=36)).train_dataloader())
    assert data.report().slowest[0][1] < 0.3


def test_a_flip_may_be_numpys_bool_and_a_strip_longer_than_the_kernel_can_count():
    class Flipping(TrainCrop):
        def choose(self, height, width, seed):
            return Box(0, 0, height, width), np.True_

    assert np.array_equal(rendered(Flipping(), photo(0), (48, 64)), np.asarray(photo(0))[:, ::-1])
    assert (rendered(EvalCrop(resize=5000), np.full((1, 500_000, 3), 7, np.uint8), (8, 8)) == 7).all()


def test_a_source_may_reuse_its_buffer():
    class Reusing(Source):
        buffer = np.empty((20, 20, 3), np.uint8)

        def __len__(self):
            return 8

        def __getitem__(self, index):
            self.buffer[:] = index
            return self.buffer, 0

    assert evaluated(Reusing())[0][:, 0, 0, 0].tolist() == list(range(8))


def test_a_subclass_of_a_crop_keeps_its_own_render(pets):
    class HalfBlack(TrainCrop):
        def render(self, image, seed, out):
            out[:] = 0
            super().render(image, seed, out[:, :8])

    images = joined(module(pets, train_transform=HalfBlack()).train_dataloader())[0]
    assert not images[..., 8:].any()
    assert images[..., :8].flatten(1).any(1).all()


@pytest.mark.parametrize("settings", [{}, {"progressive": True}])
@pytest.mark.parametrize("crop", [TrainCrop(scale=(0.5, 1), flip=0), EvalCrop(fraction=1, resize=(32, 32))])
def test_a_camera_photo_is_shrunk_in_the_decoder_and_stays_close_to_pillow(settings, crop, tmp_path):
    photo(0, 1803, 2301).save(tmp_path / "a.jpg", **settings)
    box = crop.choose(1803, 2301, 0)[0] if crop.is_random else (0, 0, 1803, 2301)
    expected = Image.open(tmp_path / "a.jpg").crop((box[1], box[0], box[3], box[2])).resize((32, 32), Image.BILINEAR)
    assert error_between(rendered(crop, (tmp_path / "a.jpg").read_bytes(), (32, 32)), expected) < 0.35


@pytest.mark.parametrize(
    ("library_bytes", "variable", "reason"),
    [(None, "off", "LIT_LOADERS_KERNEL is off"), (None, "auto", "was not built"), (b"junk", "auto", "not be loaded")],
)
def test_everything_works_without_the_kernel_and_the_report_says_why(
    pets, tmp_path, monkeypatch, library_bytes, variable, reason
):
    expected = joined(module(pets).train_dataloader())[0]
    monkeypatch.setattr(build, "FOLDER", tmp_path)
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    monkeypatch.setenv(library.VARIABLE, variable)
    if library_bytes:
        (tmp_path / build.library_name("portable")).write_bytes(library_bytes)
    data = module(pets)
    assert error_between(joined(data.train_dataloader())[0], expected) < 0.1
    assert re.search(f"The native kernel is not in use.*{reason}", str(data.report()))


def test_a_mistyped_variable_is_an_error(pets, monkeypatch):
    monkeypatch.setenv(library.VARIABLE, "0ff")
    with pytest.raises(ValueError, match="LIT_LOADERS_KERNEL must be auto, portable or off"):
        evaluated(pets)


def test_a_library_is_not_used_once_its_source_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "FOLDER", tmp_path)
    (tmp_path / "kernel.h").write_text("one")
    before = build.library_name("avx2")
    (tmp_path / "kernel.h").write_text("two")
    assert build.library_name("avx2") != before


@pytest.mark.parametrize(
    ("variable", "declined", "advice"), [("auto", 0, "cache=raw"), ("auto", 90, "cache=disk"), ("off", 0, "cache=disk")]
)
def test_tiles_are_advised_only_where_the_kernel_does_not_decode(monkeypatch, variable, declined, advice):
    monkeypatch.setenv(library.VARIABLE, variable)
    stats = LoaderStats("train", batches=10, samples=100, waiting=1, consuming=1, decoding=1, declined=declined)
    assert f"try data.{advice}" in make_report([stats], {"train": None}, core_share(1), None, True).verdict
