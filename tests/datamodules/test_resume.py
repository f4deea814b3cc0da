import shutil
import signal

import pytest
import torch
from omegaconf import OmegaConf

from lit_loaders import ImageDataModule
from tests.support import SOAK, Draws, Recorder, joined, make_folder, module, photo, python, same, saving, trainer


def draws(workers=0, **settings):
    return module(**{"train": Draws(16), "valid": Draws(10), "num_workers": workers} | settings)


@pytest.mark.parametrize("scheduled", [False, True])
@pytest.mark.parametrize(
    ("when", "flags"),
    [
        ({"every_n_train_steps": 1}, {}),
        ({"save_on_train_epoch_end": True}, {}),
        ({"save_on_train_epoch_end": True}, {"limit_val_batches": 0}),
        ({"save_on_train_epoch_end": False}, {}),
        ({"save_on_train_epoch_end": False}, {"val_check_interval": 2}),
        ({"every_n_train_steps": 1}, {"limit_train_batches": 3, "reload_dataloaders_every_n_epochs": 1}),
    ],
)
@pytest.mark.slow
@pytest.mark.soak
def test_every_kind_of_checkpoint_resumes_exactly(tmp_path, when, flags, scheduled):
    saving(tmp_path / "saved", flags, **when).fit(whole := Recorder(scheduled=scheduled), datamodule=draws(seed=3))
    paths = sorted((tmp_path / "saved").iterdir())
    for number, path in enumerate(paths[:-1]):
        resumed = Recorder(scheduled=scheduled)
        # Starting workers takes most of the time.
        workers = number % 2 if SOAK else int(number == 1)
        trainer(max_epochs=3, **flags).fit(resumed, datamodule=draws(workers), ckpt_path=path)
        assert same(resumed.seen, whole.seen[int(path.stem) :]), path.name
        assert torch.equal(resumed.weight, whole.weight)
    assert len(paths) >= 3


@pytest.mark.parametrize("step", [1, 3, 4, 6])
def test_a_checkpoint_of_an_exception_redoes_the_failed_step(tmp_path, step):
    trainer(max_epochs=3).fit(whole := Recorder(), datamodule=draws())
    with pytest.raises(InterruptedError):
        saving(tmp_path / "saved", save_on_exception=True, every_n_epochs=0).fit(
            Recorder(fail_at=step), datamodule=draws(1)
        )
    trainer(max_epochs=3).fit(resumed := Recorder(), datamodule=draws(), ckpt_path=tmp_path / f"saved/{step:02}.ckpt")
    assert same(resumed.seen, whole.seen[step:])


def test_a_resume_within_validation_validates_in_full(tmp_path):
    class Interrupted(Recorder):
        def validation_step(self, batch, index):
            if index == 1:
                self.trainer.save_checkpoint(tmp_path / "saved.ckpt")

    flags = {"num_sanity_val_steps": 0}
    trainer(max_epochs=1, **flags).fit(Interrupted(), datamodule=draws())
    trainer(**flags).fit(resumed := Recorder(), datamodule=draws(), ckpt_path=tmp_path / "saved.ckpt")
    assert joined(resumed.validated)[1].tolist() == [*range(10)] * 2
    assert len(resumed.seen) == 4


@pytest.mark.slow
def test_a_killed_job_resumes_to_the_same_weights_bit_for_bit(pets, tmp_path):
    script = f"""
import os, signal
from tests.support import *
class Killed(Recorder):
    def on_train_batch_start(self, *_):
        self.global_step == 13 and os.kill(os.getpid(), signal.SIGKILL)
data = module({str(pets)!r}, num_workers=2, normalize=True)
saving({str(tmp_path)!r}, every_n_train_steps=4).fit(Killed(), datamodule=data)
"""
    assert python("-c", script, check=False).returncode == -signal.SIGKILL
    trainer(max_epochs=3).fit(whole := Recorder(), datamodule=module(pets, normalize=True))
    moved = shutil.copytree(pets, tmp_path / "moved")
    trainer(max_epochs=3).fit(
        resumed := Recorder(), datamodule=module(moved, normalize=True, num_workers=1), ckpt_path=tmp_path / "12.ckpt"
    )
    assert torch.equal(resumed.weight, whole.weight)
    assert len(resumed.seen) == 15


@pytest.fixture
def saved(pets, tmp_path):
    lists = OmegaConf.create(
        {"mean": [0.5] * 3, "std": [0.2] * 3, "image_size": [16, 16], "classes": ["ant", "bee", "cat"]}
    )
    saving(tmp_path / "saved", {"max_epochs": 1}, every_n_train_steps=3).fit(
        Recorder(), datamodule=module(pets, normalize=True, **lists)
    )
    return tmp_path / "saved"


def test_a_checkpoint_made_with_hydras_lists_loads_weights_only(saved):
    state = torch.load(saved / "03.ckpt", weights_only=True)["ImageDataModule"]
    assert state["version"] == 1
    assert state["classes"] == ["ant", "bee", "cat"]
    assert state["preprocessing"]["mean"] == [0.5] * 3


@pytest.mark.filterwarnings("ignore:The preprocessing")
def test_changes_get_both_values_and_the_way_forward(pets, saved):
    def resume(step, **settings):
        trainer().fit(Recorder(), datamodule=module(pets, **settings), ckpt_path=saved / f"{step:02}.ckpt")

    with pytest.raises(ValueError, match=r"from 4 to 6.*strict_resume=False"):
        resume(3, batch_size=6)
    with pytest.warns(UserWarning, match="from 4 to 6"):
        resume(9, batch_size=6)
    with pytest.raises(ValueError, match="classes"):
        resume(3, classes=["cat", "bee", "ant"])
    photo(0).save(pets / "ant/new.jpg")
    with pytest.raises(ValueError, match=r"36 samples.*37"):
        resume(9)
    with pytest.warns(UserWarning, match="36 samples"):
        resume(3, strict_resume=False)


@pytest.mark.parametrize("kind", [ImageDataModule, type("Renamed", (ImageDataModule,), {})])
def test_other_data_is_tested_with_the_checkpoints_class_numbers(saved, tmp_path, kind):
    data = kind(test=make_folder(tmp_path / "other", ["cat"], 2), num_workers=0)
    with pytest.warns(UserWarning, match=r"image_size was \[16, 16\] and is now \[224, 224\]"):
        assert trainer().test(Recorder(), data, ckpt_path=saved / "03.ckpt", verbose=False) == [{"mean": 2}]


def test_a_newer_state_asks_for_an_upgrade():
    with pytest.raises(ValueError, match="Upgrade"):
        draws().load_state_dict({"version": 99})
