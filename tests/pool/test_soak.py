"""Short by default; `make soak` runs 500 faults."""

import contextlib
import random
import signal
import threading
import time

import psutil
import pytest

from tests.support import SOAK, make_folder, module, same, wait_until, workers_of

FAULTS = 500 if SOAK else 10


@pytest.mark.timeout(60 + 2 * FAULTS)
@pytest.mark.filterwarnings("ignore:.*new pass")
@pytest.mark.slow
@pytest.mark.soak
def test_batches_and_resources_are_untouched_by_random_faults(tmp_path, caplog):
    root = make_folder(tmp_path / "images", count=24)
    # Training writes straight into the batch, and validation goes the way of a user's transform.
    settings = {
        "train": root,
        "valid": root,
        "batch_size": 8,
        "image_size": 128,
        "eval_transform": lambda image: image.resize((96, 96)),
    }
    calm, data = module(**settings), module(**settings, num_workers={"train": 3, "valid": 2}, timeout=0.5)
    expected = {}
    for split, loader in enumerate([calm.train_dataloader(), calm.val_dataloader()]):
        for epoch in range(3):
            loader.set_epoch(epoch)
            expected[split, epoch] = list(loader)
    loaders, dice, running, compared = [data.train_dataloader(), data.val_dataloader()], random.Random(0), {}, 0

    def step():
        split = dice.randrange(2)
        if split not in running or dice.random() < 0.1:
            loaders[split].set_epoch(epoch := dice.randrange(3))
            running[split] = zip(loaders[split], expected[split, epoch], strict=True)
        if pair := next(running[split], None):
            assert same(*pair)
        else:
            del running[split]

    def usage():
        for _ in range(200):
            step()
        assert wait_until(lambda: len(workers_of(data)) == 3)
        processes = [psutil.Process(), workers_of(data)[0].parent()]
        return [process.num_fds() for process in processes], sum(process.memory_info().rss for process in processes)

    def disturb():
        faults, done = random.Random(1), 0
        while done < FAULTS:
            time.sleep(faults.uniform(0.03, 0.15))
            with contextlib.suppress(psutil.Error, IndexError):
                victim = faults.choice(
                    [worker for worker in workers_of(data) if worker.status() != psutil.STATUS_STOPPED]
                )
                victim.send_signal(number := faults.choice([signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGSTOP]))
                done += 1
                # Three faults in a row on one sample would rightly make it a bad sample.
                seen = compared
                wait_until(lambda seen=seen: compared > seen + 12, 3 if number != signal.SIGSTOP else 6)

    descriptors, memory = usage()
    saboteur = threading.Thread(target=disturb, daemon=True)
    saboteur.start()
    while saboteur.is_alive():
        step()
        compared += 1
    after = usage()
    replaced = caplog.text.count("was replaced")
    print(f"{FAULTS} faults, {replaced} replacements, {compared} steps")
    print(f"descriptors {descriptors} -> {after[0]}, memory {(after[1] - memory) / 1e6:+.1f} MB")
    assert replaced >= 0.9 * FAULTS
    assert after[0] == descriptors
    assert after[1] - memory < 40e6
