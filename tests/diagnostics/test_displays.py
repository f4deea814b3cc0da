"""Previews, the report's displays, and progress."""

import time

import pytest
import torch
from PIL import Image

from lit_loaders import EvalCrop, Mix
from lit_loaders._base import progress
from lit_loaders.datamodules.image import preview_tiles
from lit_loaders.diagnostics.confusion import _shown_classes
from lit_loaders.diagnostics.pictures import Tile, draw_grid
from tests.support import Items, module, photo


def test_a_preview_shows_chosen_samples_in_their_order_with_their_files(pets):
    data = module(pets, train_transform=EvalCrop(), valid_fraction=0.25)
    names = data.sample_names("train")
    tiles = [views[0] for views in preview_tiles(data, "train", 16, [names[20][-10:], 0, names[9]])]
    assert [(tile.name, tile.caption) for tile in tiles] == [(names[n], [names[n][-10:-7]]) for n in (20, 0, 9)]
    assert tiles[0].image.tobytes() == data.preprocess(names[20]).permute(1, 2, 0).numpy().tobytes()
    assert all(views[0].name[-10:-7] == views[0].caption[0] for views in preview_tiles(data, "train", 9, None))
    assert module(pets, normalize=True, batch_transform=Mix(mixup=1)).preview(samples=[1, 30]).width > 300
    held_out = data.sample_names("valid")[0]
    mixed = [views[0] for views in preview_tiles(data, "train", 16, [1, held_out, 0])]
    assert [tile.name for tile in mixed] == [names[1], held_out, names[0]]
    assert mixed[1].caption == ["ant", "(in valid)"]
    for sample, message in [(99, "has 27"), ("x", "no sample")]:
        with pytest.raises(ValueError, match=message):
            data.preview(samples=[sample])
    with pytest.raises(ValueError, match="several samples"):
        module(pets).preview(samples=["00.jpg"])


def test_of_many_classes_the_matrix_shows_the_one_that_draws_most_mistakes():
    counts = {(number, number + 100): 1 for number in range(40)} | {(number, 999): 1 for number in range(500, 513)}
    assert set(_shown_classes(counts, [1] * 1000)) >= {999, *range(500, 513)}


def test_captions_stay_within_their_tiles():
    tile = Tile(Image.new("RGB", (8, 8), "white"), ["w" * 500], "\udcff/" + "名" * 300)
    assert draw_grid([tile]).convert("L").point(lambda level: 255 - level).getbbox()[2] <= 6 + 160


class OneSlow(Items):
    def __getitem__(self, index):
        time.sleep(0.6 if index == 5 else 0.008)
        return super().__getitem__(index)

    def name(self, index):
        return f"<{index}>"


@pytest.mark.slow
def test_the_report_lists_only_samples_that_stand_out():
    data = module(valid=OneSlow(lambda _: (photo(0), 0), 40))
    assert len(torch.cat([labels for _, labels in data.val_dataloader()])) == 40
    report = data.report()
    assert [line.split()[-1] for line in repr(report).splitlines() if line.startswith("slow:")] == ["<5>"]
    assert len(report.slowest) == 5
    assert "<td>valid</td>" in report._repr_html_()
    assert "&lt;5&gt;" in report._repr_html_()


def test_off_a_terminal_progress_is_a_line_a_minute(monkeypatch, capsys):
    seconds = iter(range(1000))
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(seconds)}))
    assert list(progress.with_progress(range(150), "Decoding", 150)) == list(range(150))
    assert capsys.readouterr().err == "Decoding images: 60 of 150\nDecoding images: 120 of 150\n"
