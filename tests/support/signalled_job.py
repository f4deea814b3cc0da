"""Runs `lit-loaders train` with a tiny network, for tests that signal the job. Usage: MOMENT OVERRIDES...

The network makes the file "reached" after MOMENT calls, counted from the first training step. Each call is slow, so
that a signal can arrive within it. A negative MOMENT runs at full speed.
"""

import sys
import time
from pathlib import Path

import torch

from lit_loaders.classifier import module as classifier
from lit_loaders.cli import main

CALL_SECONDS = 0.02


class Slow(torch.nn.Linear):
    def __init__(self, num_classes, moment):
        super().__init__(3 * 8 * 8, num_classes)
        self.moment = moment
        self.calls = 0

    def forward(self, images):
        if self.training or self.calls:
            self.calls += 1
        if self.moment >= 0:
            if self.calls > self.moment:
                Path("reached").touch()
            time.sleep(CALL_SECONDS)
        return super().forward(images.flatten(1))


if __name__ == "__main__":
    moment = float(sys.argv[1])
    classifier.build_network = lambda name, num_classes, pretrained: Slow(num_classes, moment)
    sys.argv = ["lit-loaders", "train", *sys.argv[2:]]
    sys.exit(main.main())
