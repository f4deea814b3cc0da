"""Runs `lit-loaders train` many times, each in a forked process group, so that torch is imported only once.

Each line of input is JSON: the overrides, a signal or null, and the moment to send that to the group. A moment counts
the model's calls from the first training step on, and its fraction is a time within that call or just after. The answer
is a line with the exit status. With several devices, the ranks are forked too, and find each other as under torchrun.
"""

import json
import os
import socket
import sys
import time
from pathlib import Path

from lit_loaders._base.startup import long_lived_imports

with long_lived_imports():
    import s3fs  # noqa: F401  # Lightning would import it in each run
    import torch._dynamo

    from lit_loaders.classifier import module as classifier
    from lit_loaders.cli import main, train  # noqa: F401

CALL_SECONDS = 0.02


def network(name, num_classes, pretrained):
    class Slow(torch.nn.Linear):
        calls = 0

        def forward(self, images):
            self.calls += bool(self.training or self.calls)
            if self.calls > moment:
                Path("reached").touch()
            time.sleep(CALL_SECONDS if number else 0)
            return super().forward(images.flatten(1))

    return Slow(3 * 8 * 8, num_classes)


def start_rank(overrides, group, environment):
    if pid := os.fork():
        os.setpgid(pid, group or pid)
        return pid
    os.dup2(2, 1)
    os.environ.update(environment)
    sys.argv = ["lit-loaders", "train", *overrides]
    try:
        os._exit(main.main())
    except SystemExit as exit:
        os._exit(exit.code or 0)


if __name__ == "__main__":
    classifier.build_network = network
    for line in sys.stdin:
        overrides, ranks, number, moment, environment = json.loads(line)
        Path("reached").unlink(missing_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            sizes = {"MASTER_PORT": probe.getsockname()[1], "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
        pids = []
        for rank in range(ranks):
            place = sizes | {"RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0, "TORCHELASTIC_RUN_ID": "test"}
            place = {name: str(value) for name, value in place.items() if ranks > 1}
            pids.append(
                start_rank([*overrides, f"trainer.devices={ranks}"], pids[0] if pids else 0, environment | place)
            )
        if number:
            while not Path("reached").exists():
                time.sleep(0.001)
            time.sleep(moment % 1 * 1.5 * CALL_SECONDS)
            os.killpg(pids[0], number)
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]), flush=True)
