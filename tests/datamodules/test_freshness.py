"""Each Trainer call, each reload and each use after close() sees the user's objects as they are then."""

import gc
import os
import warnings

import numpy as np
import psutil
import pytest
import torch
from lightning.pytorch import Callback
from torch.utils.data import Subset

from lit_loaders import FolderSource, ImageDataModule, Sampling, TrainCrop
from tests.support import (
    Draws,
    Items,
    Recorder,
    is_alive,
    joined,
    module,
    photo,
    same,
    saving,
    supervisor_of,
    trainer,
    workers_of,
)

SMALL = {"batch_size": 4, "image_size": 16, "valid_fraction": 0, "normalize": False}


def labels_of_fit(data, **flags):
    trainer(**{"max_epochs": 1} | flags).fit(model := Recorder(), datamodule=data)
    return joined(model.seen)[1].tolist()


def children():
    return {child for child in psutil.Process().children(recursive=True) if is_alive(child)}


class AtEpochEnd(Callback):
    def __init__(self, action):
        self.action = action

    def on_train_epoch_end(self, *_):
        self.action()


@pytest.mark.parametrize("settings", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": False}])
def test_a_subset_that_grew_between_fits_is_loaded_whole(settings):
    data = module(train=(subset := Subset(Draws(64), list(range(16)))), **settings)
    assert sorted(labels_of_fit(data)) == list(range(16))
    subset.indices += range(16, 48)
    assert sorted(labels_of_fit(data)) == list(range(48))


def test_a_loader_that_is_given_to_trainers_without_its_datamodule_is_fresh_for_each():
    before = children()
    data = module(train=(subset := Subset(Draws(64), range(16))), num_workers=1)
    loader = data.train_dataloader()
    trainer(max_epochs=1).fit(Recorder(), loader)
    assert children() == before
    subset.indices = range(16, 64)
    trainer(max_epochs=1).fit(model := Recorder(), loader)
    assert sorted(joined(model.seen)[1].tolist()) == list(range(16, 64))


@pytest.mark.parametrize("call", ["validate", "test", "predict"])
def test_each_call_asks_the_hooks_again_and_once(call):
    class Changing(ImageDataModule):
        size, asked = 4, ()

        def source(self, split):
            self.asked += (split,)
            return Draws(self.size)

    data, model, runner = Changing(num_workers=1, **SMALL), Recorder(), trainer()
    for data.size in (4, 12):
        data.asked, model.validated = (), []
        results = getattr(runner, call)(model, data)
        assert len(joined(results if call == "predict" else model.validated)[1]) == data.size
        assert len(data.asked) == len(set(data.asked))


@pytest.mark.parametrize("held", [False, True])
def test_a_redefined_transform_is_used_after_close(pets, held):
    notebook = {"paint": lambda image: image.point(lambda _: 10)}

    class Painted(ImageDataModule):
        def transform(self, split):
            return TrainCrop(then=notebook["paint"])

    data = Painted(pets, num_workers=1, **SMALL)
    loader = data.train_dataloader()
    assert joined(loader)[0].unique().tolist() == [10]
    notebook["paint"] = lambda image: image.point(lambda _: 200)
    data.close()
    assert joined(loader if held else data.train_dataloader())[0].unique().tolist() == [200]


def test_arrays_and_tables_that_were_changed_in_place_are_read_again(pets):
    images, names = np.zeros((8, 3, 16, 16), np.uint8), ["a", "b"] * 4
    rows = [[str(path), "a"] for path in sorted(pets.glob("ant/*"))[:4]]
    data = module(train=(images, names), valid=rows, train_transform=False, num_workers=1)
    labels_of_fit(data)
    images += 7
    names[:], rows[0][1] = "abbbbbbb", "b"
    trainer(max_epochs=1, num_sanity_val_steps=0).fit(model := Recorder(), datamodule=data)
    assert joined(model.seen)[0].unique().tolist() == [7]
    assert joined(model.seen)[1].sum() == 7
    assert joined(model.validated)[1].tolist() == [1, 0, 0, 0]


def test_weights_that_were_changed_in_place_are_obeyed_between_fits_and_at_each_reload():
    weights = torch.eye(16)[0].clone()
    data = module(train=Draws(16), sampling=Sampling(weights=weights), num_workers=1)
    assert labels_of_fit(data) == [0] * 16
    shift = AtEpochEnd(lambda: weights.copy_(weights.roll(1)))
    shift.action()
    flags = {"max_epochs": 3, "reload_dataloaders_every_n_epochs": 1, "callbacks": [shift]}
    assert labels_of_fit(data, **flags) == [1] * 16 + [2] * 16 + [3] * 16


def test_each_reload_gives_workers_the_datasets_as_they_are_and_asks_each_hook_once():
    marks, asked = {"train": 0, "valid": 0}, []

    class Marked(ImageDataModule):
        def source(self, split):
            asked.append(split)
            return Items(lambda _: (torch.zeros(1), marks[split]), 4) if split in marks else None

    class Marker(Callback):
        def on_train_epoch_start(self, *_):
            marks["valid"] += 1

        def on_train_epoch_end(self, *_):
            marks["train"] += 1

    fitter = trainer(max_epochs=3, reload_dataloaders_every_n_epochs=1, callbacks=[Marker()])
    fitter.fit(model := Recorder(), datamodule=Marked(num_workers=1, **SMALL))
    assert [labels[0] for _, labels in model.seen] == [0, 1, 2]
    assert [labels[0] for _, labels in model.validated[2:]] == [2, 3]
    assert [asked.count(split) for split in ("train", "valid", "test")] == [3, 3, 1]


def test_labels_that_were_replaced_in_one_of_our_sources_reach_the_workers(pets):
    source = FolderSource(pets)
    relabel = AtEpochEnd(lambda: setattr(source, "targets", np.full(36, 2)))
    flags = {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1, "callbacks": [relabel]}
    assert labels_of_fit(module(train=source, num_workers=1), **flags)[36:] == [2] * 36


def test_a_run_whose_subset_grows_by_epoch_resumes_exactly(tmp_path):
    def run(folder, **resume):
        subset = Subset(Draws(64), range(8))

        class Curriculum(AtEpochEnd):
            def state_dict(self):
                return {"size": len(subset)}

            def load_state_dict(self, state):
                subset.indices = range(state["size"])

        fitter = saving(tmp_path / folder, {"reload_dataloaders_every_n_epochs": 1}, every_n_train_steps=1)
        fitter.callbacks.insert(0, Curriculum(lambda: setattr(subset, "indices", range(len(subset) + 8))))
        fitter.fit(model := Recorder(), datamodule=module(train=subset, seed=4 if not resume else None), **resume)
        return model.seen

    whole = run("first")
    assert len(whole) == 2 + 4 + 6
    assert same(run("second", ckpt_path=tmp_path / "first/04.ckpt"), whole[4:])


def test_data_that_changes_its_length_under_a_running_loader_gets_a_warning():
    data = module(train=(subset := Subset(Draws(64), range(8))))
    list(loader := data.train_dataloader())
    subset.indices = range(16)
    with pytest.warns(UserWarning, match=r"still loads the 8 samples.*data\.close\(\)"):
        list(loader)
    assert len(data.train_dataloader()) == 4


@pytest.mark.parametrize("kind", ["root", "table"])
@pytest.mark.slow
def test_unchanged_data_is_neither_scanned_nor_packed_again(pets, tmp_path, monkeypatch, kind):
    rows = [(str(path), path.parent.name) for path in sorted(pets.glob("*/*"))]
    data = module(pets if kind == "root" else rows, cache="raw", valid_fraction=0.25, num_workers=1)
    first = labels_of_fit(data)
    packs = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/packs/*.arrow")}
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    assert labels_of_fit(data, max_epochs=2, reload_dataloaders_every_n_epochs=1)[: len(first)] == first
    data.close()
    list(data.val_dataloader())
    assert [path for path in listed if path.startswith(str(pets))] == []
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/packs/*.arrow")} == packs
    assert len(packs) == 2


@pytest.mark.parametrize("cache", [None, "raw"])
@pytest.mark.slow
def test_files_that_were_added_or_edited_between_fits_are_seen(pets, cache):
    data = module(pets, cache=cache, drop_last=False, sampling="sequential", num_workers=1)
    labels_of_fit(data)
    photo(0).point(lambda _: 0).save(pets / "ant/00.jpg")
    trainer(max_epochs=1).fit(model := Recorder(), datamodule=data)
    assert model.seen[0][0][0].max() == 0
    (pets / "dog").mkdir()
    photo(0).save(pets / "dog/0.jpg")
    assert data.num_classes == 4
    assert labels_of_fit(data)[-1] == 3


@pytest.mark.parametrize("reload", [0, 1])
def test_workers_stay_for_a_whole_call(pets, reload):
    data, seen = module(pets, valid_fraction=0.25, num_workers=2), set()
    note = AtEpochEnd(lambda: seen.update(worker.pid for worker in workers_of(data)))
    labels_of_fit(data, max_epochs=3, reload_dataloaders_every_n_epochs=reload, callbacks=[note])
    assert len(seen) == 2


@pytest.mark.slow
def test_a_loop_of_folds_leaves_no_process_even_where_teardown_is_overridden(pets):
    class Forgetful(ImageDataModule):
        def teardown(self, stage):
            pass

    before, kept = children(), []
    for fold, kind in enumerate([ImageDataModule, Forgetful] * 2):
        kept.append(kind(pets, predict=pets, fold=fold, num_workers=2, **SMALL))
        labels_of_fit(kept[-1], callbacks=[AtEpochEnd(lambda: list(kept[-1].predict_dataloader()))])
        assert children() == before
        trainer().predict(Recorder(), kept[-1])
        assert children() == before


def test_dropping_a_datamodule_and_its_loaders_ends_the_workers_without_a_collection(pets):
    data = module(pets, num_workers=1)
    list(data.train_dataloader())
    supervisor = supervisor_of(data)
    gc.disable()
    try:
        del data
        assert not is_alive(supervisor)
    finally:
        gc.enable()


def test_the_report_the_skips_and_the_names_outlast_a_call(pets):
    (pets / "ant/05.jpg").write_bytes(b"")
    data = module(train=pets, predict=pets, on_error="skip")
    labels_of_fit(data)
    trainer().predict(Recorder(), data)
    photo(0).save(pets / "ant/000.jpg")
    assert list(data.report().splits) == ["train", "predict"]
    assert [skip[:2] for skip in data.skipped] == [("train", 5), ("predict", 5)]
    assert len(data.sample_names("predict")) == 36


def test_a_subclass_may_set_its_data_in_setup_although_the_cache_is_built_before(pets):
    class Late(ImageDataModule):
        def setup(self, stage):
            self.chosen = pets / "bee", pets / "cat"

        def source(self, split):
            folders = getattr(self, "chosen", [pets / "ant"])
            return [(str(path), 0) for one in folders for path in one.iterdir()] if split == "train" else None

    assert len(labels_of_fit(Late(cache="raw", num_workers=0, **SMALL))) == 24


def test_a_change_within_an_argument_is_obeyed(pets):
    data = module(train=[pets], num_workers={"train": 2}, decode={"channels": 3})
    list(data.train_dataloader())
    data.num_workers["train"], data.decode["channels"] = 1, 1
    data.train.append(pets)
    assert joined(data.train_dataloader())[0].shape == (72, 1, 16, 16)
    assert len(workers_of(data)) == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [("on_error", "nonsense"), ("batch_size", 0), ("classes", ["a", "a"]), ("std", 58), ("eval_transform", "crop")],
)
def test_a_bad_value_is_refused_as_it_is_assigned(pets, name, value):
    data = module(pets, normalize=True)
    before = getattr(data, name)
    with pytest.raises((ValueError, TypeError), match=name):
        setattr(data, name, value)
    assert getattr(data, name) == before


def test_settings_that_depend_on_each_other_may_be_assigned_in_any_order(pets):
    data = module(pets)
    data.fold = 8
    with pytest.raises(ValueError, match="num_folds=5"):
        data.val_dataloader()
    data.num_folds = 9
    assert len(data.val_dataloader().dataset) == 4


def test_loaders_of_earlier_settings_keep_them(pets):
    data = module(pets, num_workers=1)
    small = data.train_dataloader()
    data.image_size = 24
    large = data.train_dataloader()
    data.close()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        pairs = list(zip(small, large, strict=True))
    assert {(first[0].shape[3], second[0].shape[3]) for first, second in pairs} == {(16, 24)}
    assert all(same(first[1], second[1]) for first, second in pairs)


def test_a_loader_that_was_made_or_tried_before_a_trainer_gets_it_is_fresh():
    marks = [1]
    subset = Subset(Items(lambda _: (torch.zeros(1), marks[0]), 64), range(16))
    data = module(train=subset, num_workers=1)
    loader = data.train_dataloader()
    subset.indices = range(48)
    next(iter(loader))
    marks[0] = 2
    trainer(max_epochs=1).fit(model := Recorder(), loader)
    assert joined(model.seen)[1].tolist() == [2] * 48


def test_a_hold_out_that_differs_from_the_one_in_training_gets_a_warning(pets):
    rows = [(str(path), path.parent.name) for path in sorted(pets.glob("*/*"))]
    data = module(train=rows, valid_fraction=0.25)
    labels_of_fit(data)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*held out")
        trainer().validate(Recorder(), data)

    class Shuffling(ImageDataModule):
        def source(self, split):
            if split == "train":
                rows.reverse()
            return rows[:] if split == "train" else None

    labels_of_fit(data := Shuffling(num_workers=0, **SMALL | {"valid_fraction": 0.25}))
    with pytest.warns(UserWarning, match="other samples are now held out"):
        trainer().validate(Recorder(), data)


def test_testing_after_a_curriculum_asks_for_no_further_stage():
    class Staged(ImageDataModule):
        def source(self, split):
            return [Draws(4), Draws(8)][self.trainer.current_epoch] if split == "train" else Draws(3)

    data, fitter = Staged(num_workers=0, **SMALL), trainer(reload_dataloaders_every_n_epochs=1)
    fitter.fit(model := Recorder(), datamodule=data)
    assert fitter.test(model, data, verbose=False) == fitter.validate(model, data, verbose=False) == [{"mean": 1}]


def test_a_run_that_reloads_still_notices_other_data_on_resume(tmp_path):
    flags = {"reload_dataloaders_every_n_epochs": 1, "max_epochs": 1}
    saving(tmp_path, flags, save_on_train_epoch_end=True).fit(Recorder(), datamodule=module(train=Draws(16)))
    with pytest.warns(UserWarning, match="The data has changed"):
        resumed = trainer(**flags | {"max_epochs": 2})
        resumed.fit(Recorder(), datamodule=module(train=Draws(20)), ckpt_path=tmp_path / "04.ckpt")


def test_a_subclass_may_use_properties_and_placeholders(pets):
    class Own(ImageDataModule):
        batch_size = property(lambda self: self.hparams["total"] // self.trainer.world_size)
        train_transform = property(lambda _: TrainCrop(flip=0))

        def __init__(self, root):
            super().__init__(root, num_workers=0)
            self.hparams["total"], self.mean, self.std, self.image_size = 8, None, None, 8

        def setup(self, stage):
            self.mean, self.std = 0, 1

    trainer(max_epochs=1).fit(model := Recorder(), datamodule=(data := Own(pets)))
    assert model.seen[0][0].shape == (8, 3, 8, 8)
    assert model.seen[0][0].min() >= 0
    assert list(data.report().splits) == ["train", "valid"]


def test_samples_that_are_held_out_once_the_validation_data_is_gone_leave_training(pets):
    class Changing(ImageDataModule):
        has_valid = True

        def source(self, split):
            return pets if split == "train" or (split == "valid" and self.has_valid) else None

    data = Changing(image_size=8, batch_size=4, num_workers=0, valid_fraction=0.25, drop_last=False)
    assert sum(len(labels) for _, labels in data.train_dataloader()) == 36
    data.val_dataloader().close()
    data.has_valid = False
    with pytest.warns(UserWarning, match="other samples are now held out"):
        assert sum(len(labels) for _, labels in data.val_dataloader()) == 9
    assert sum(len(labels) for _, labels in data.train_dataloader()) == 27
