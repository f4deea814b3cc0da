"""An iterator owns its pass, whatever happens to it or beside it."""

import os
import signal
import sys
import time

import pytest

from lit_loaders.loading.device import DeviceTransfer
from tests.support import Draws, Hooked, joined, module, same, wait_until


def counted(folder, size):
    """A Dataset that leaves a byte in a file for each load, and a function that counts them."""
    log = folder / "loads"
    log.touch()

    def note(_):
        with log.open("ab") as file:
            file.write(b".")

    return Hooked(size, note), lambda: log.stat().st_size


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.linux
def test_ctrl_c_while_a_batch_is_loading_loses_nothing(tmp_path, workers):
    trainer_process = os.getpid()

    def interrupt(index):
        if index == 40 and not (tmp_path / "done").exists():
            (tmp_path / "done").touch()
            os.kill(trainer_process, signal.SIGUSR1)
            time.sleep(1)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    settings = {"batch_size": 8, "num_workers": workers, "pool": {"look_ahead": 0}}
    batches, seen = iter(module(valid=Hooked(80, interrupt), **settings).val_dataloader()), []
    try:
        with pytest.raises(KeyboardInterrupt):
            seen.extend(batches)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert joined([*seen, *batches])[1].tolist() == list(range(80))


@pytest.mark.parametrize(("workers", "step_seconds", "stride"), [(0, 0, 1), (1, 0, 23), (1, 0.02, 13)])
@pytest.mark.slow
def test_ctrl_c_at_any_line_of_a_step_loses_nothing(workers, step_seconds, stride):
    settings = {"train": Draws(2000), "batch_size": 2, "pool": {"look_ahead": 2}}
    expected = iter(module(**settings).train_dataloader())
    batches = iter(module(**settings, num_workers=workers).train_dataloader())
    assert same(next(batches), next(expected))
    countdown = interrupts = 0

    def trace(frame, event, _):
        nonlocal countdown
        # Outside __next__'s own handler, an interrupt is no different from one in the caller.
        if "lit_loaders" not in frame.f_code.co_filename or frame.f_code.co_name == "__next__":
            return None
        countdown -= event == "line"
        if countdown == 0:
            raise KeyboardInterrupt
        return trace

    for line in range(1, 700, stride):
        countdown, batch = line, None
        time.sleep(step_seconds)
        sys.settrace(trace)
        try:
            batch = next(batches)
        except KeyboardInterrupt:
            interrupts += 1
        finally:
            sys.settrace(None)
        assert same(batch or next(batches), next(expected)), line
    assert interrupts > 10


def test_ctrl_c_as_a_pass_starts_skips_no_epoch():
    def interrupt(*_):
        raise KeyboardInterrupt

    batches = iter(module(train=Draws(16)).train_dataloader())
    with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(KeyboardInterrupt):
        monkeypatch.setattr(DeviceTransfer, "__init__", interrupt)
        next(batches)
    assert same(list(batches), list(module(train=Draws(16)).train_dataloader()))


def test_an_error_uses_up_its_batch_as_in_a_data_loader():
    batches = iter(module(valid=Hooked(12, lambda index: 1 / (index - 5)), num_workers=1).val_dataloader())
    next(batches)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert joined(batches)[1].tolist() == [8, 9, 10, 11]


@pytest.mark.parametrize("split", ["train", "valid"])
def test_two_live_iterators_each_load_ahead_and_nothing_is_loaded_twice(tmp_path, split):
    dataset, loads = counted(tmp_path, 160)
    data, calm = module(**{split: dataset}, num_workers=2), module(**{split: Draws(160)})
    loader, reference = (one.train_dataloader() if split == "train" else one.val_dataloader() for one in (data, calm))
    first, second = iter(loader), iter(loader)
    pairs = [(next(first), next(second))]
    assert wait_until(lambda: loads() == 2 * (4 + 32))
    pairs += zip(first, second, strict=True)
    assert same(list(zip(*pairs, strict=True)), [list(reference), list(reference)])
    assert loads() <= 320 + 32  # the next pass is loaded ahead


def test_an_abandoned_iterator_gives_up_its_look_ahead_and_can_still_go_on():
    loader = module(valid=Draws(200), num_workers=1).val_dataloader()
    first = next(abandoned := iter(loader))
    whole = list(loader)
    assert same([first, *abandoned], whole)
