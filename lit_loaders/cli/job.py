"""How a training job ends: on an error in one rank, or on a signal from its scheduler."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lit_loaders._base.errors import USER_ERRORS


class EndsCleanly(Callback):
    """A callback that ends every rank when one fails, and that puts off signals until all are between two steps.

    Lightning acts on SIGTERM and on SLURM's requeue signal at once. A checkpoint may then hold half a step, and each
    rank enters a collective at another moment. Validation is interrupted only if `validates_in_step`, that is, if all
    ranks have the same number of validation batches.
    """

    def __init__(self, validates_in_step: bool) -> None:
        self._validates_in_step = validates_in_step
        self._handlers: dict[int, Callable[[int, FrameType | None], Any]] = {}
        self._received: set[int] = set()

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_train_start(trainer, pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        requeue = getattr(getattr(trainer.strategy, "cluster_environment", None), "requeue_signal", None)
        requeue = requeue or getattr(signal, "SIGUSR1", signal.SIGTERM)
        # Lightning puts back the handlers that it found, as the call ends.
        for number in dict.fromkeys([requeue, signal.SIGTERM]):
            if number not in self._handlers and callable(handler := signal.getsignal(number)):
                self._handlers[number] = handler
                signal.signal(number, lambda number, _: self._received.add(number))

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._handle_signals(trainer)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if self._validates_in_step and trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._handle_signals(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._handle_signals(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if trainer.world_size == 1 or isinstance(exception, SIGTERMException):
            return
        # The other ranks wait in a collective that this one will never enter, so any clean-up could hang.
        brief = isinstance(exception, (*USER_ERRORS, KeyboardInterrupt)) and os.environ.get("HYDRA_FULL_ERROR") != "1"
        message = (str(exception) or "interrupted") if brief else "".join(traceback.format_exception(exception))
        try:
            print(f"lit-loaders: rank {trainer.global_rank}: {message}", file=sys.stderr, flush=True)
            for logger in trainer.loggers:
                logger.finalize("failed")
            if trainer.strategy.launcher:
                trainer.strategy.launcher.kill(getattr(signal, "SIGKILL", signal.SIGTERM))
        finally:
            os._exit(130 if isinstance(exception, KeyboardInterrupt) else 2)

    def _handle_signals(self, trainer: Trainer) -> None:
        counts = torch.tensor([number in self._received for number in self._handlers], dtype=torch.float32)
        if trainer.world_size > 1 and self._handlers:
            # On a GPU the host waits here, as it does for Lightning's own broadcast of SIGTERM in the same step.
            counts = trainer.strategy.reduce(counts.to(trainer.strategy.root_device), reduce_op="sum")
        for number, count in zip(self._handlers, counts.tolist(), strict=True):
            if count and number == signal.SIGTERM:
                raise SIGTERMException(128 + number)
            if count:
                self._received.discard(number)
                self._handlers[number](number, None)
