"""Ends a job cleanly, on an error in one rank or on a signal from its scheduler."""

import os
import signal
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lit_loaders.classifier.step_agreement import StepAgreement
from lit_loaders.loading.environment import is_distributed

# By the shell's convention, a process that a signal ends has this status plus the signal's number.
_SIGNAL_STATUS_BASE = 128
_ERROR_STATUS = 2


class EndsCleanly(Callback):
    """A callback that ends every rank when one fails, and that defers signals until all ranks are between two steps.

    Lightning acts on SIGTERM and on SLURM's requeue signal at once. A checkpoint may then hold half a step, and each
    rank enters a collective at another moment.

    Args:
        show_failure: A function of a rank and its exception, which is called before all ranks are ended.
        can_interrupt_validation: Whether a signal may also be handled between two validation steps. That is safe only
            if all ranks have the same number of validation batches.
    """

    def __init__(self, show_failure: Callable[[int, BaseException], None], *, can_interrupt_validation: bool) -> None:
        self._show_failure = show_failure
        self._can_interrupt_validation = can_interrupt_validation
        self._original_handlers: dict[int, Callable[[int, FrameType | None], Any]] = {}
        self._pending_signals: set[int] = set()
        self._agreement: StepAgreement | None = None

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._defer_signals(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._defer_signals(trainer)

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._between_steps(trainer)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if self._can_interrupt_validation and trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._between_steps(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._handle_pending_signals(trainer)
        self._close_agreement()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._close_agreement()
        if trainer.world_size == 1 or isinstance(exception, SIGTERMException):
            return
        # The other ranks wait in a collective that this one will never enter, so any clean-up could hang.
        try:
            self._show_failure(trainer.global_rank, exception)
            for logger in trainer.loggers:
                logger.finalize("failed")
            if trainer.strategy.launcher:
                trainer.strategy.launcher.kill(getattr(signal, "SIGKILL", signal.SIGTERM))
        finally:
            os._exit(_exit_status(exception))

    def _defer_signals(self, trainer: Trainer) -> None:
        """Replaces Lightning's handlers with one that only records. Lightning restores them all as its call ends."""
        if self._agreement is None and is_distributed():
            self._agreement = StepAgreement()
        for signal_number in (_requeue_signal(trainer), signal.SIGTERM):
            handler = signal.getsignal(signal_number)
            if signal_number not in self._original_handlers and callable(handler):
                self._original_handlers[signal_number] = handler
                signal.signal(signal_number, self._record_signal)

    def _record_signal(self, signal_number: int, frame: FrameType | None) -> None:
        self._pending_signals.add(signal_number)
        if self._agreement is not None:
            self._agreement.request()

    def _close_agreement(self) -> None:
        if self._agreement is not None:
            self._agreement.close()
            self._agreement = None

    def _between_steps(self, trainer: Trainer) -> None:
        if self._agreement is None or self._agreement.pass_boundary():
            self._handle_pending_signals(trainer)

    def _handle_pending_signals(self, trainer: Trainer) -> None:
        for signal_number in self._signals_on_any_rank(trainer):
            if signal_number == signal.SIGTERM:
                raise _termination()
            self._pending_signals.discard(signal_number)
            self._original_handlers[signal_number](signal_number, None)

    def _signals_on_any_rank(self, trainer: Trainer) -> list[int]:
        """The deferred signals that at least one rank has received. All ranks must call this together."""
        deferred = list(self._original_handlers)
        is_pending = [signal_number in self._pending_signals for signal_number in deferred]
        counts = torch.tensor(is_pending, dtype=torch.float32)
        if trainer.world_size > 1 and deferred:
            counts = trainer.strategy.reduce(counts.to(trainer.strategy.root_device), reduce_op="sum")
        return [signal_number for signal_number, count in zip(deferred, counts.tolist(), strict=True) if count]


def _termination() -> SIGTERMException:
    exception = SIGTERMException()  # only some releases of Lightning take the status as an argument
    exception.code = _SIGNAL_STATUS_BASE + signal.SIGTERM
    return exception


def _requeue_signal(trainer: Trainer) -> int:
    """The signal with which SLURM announces a requeue. Windows has no SIGUSR1, which is the default."""
    cluster = getattr(trainer.strategy, "cluster_environment", None)
    configured: int | None = getattr(cluster, "requeue_signal", None)
    default: int = getattr(signal, "SIGUSR1", signal.SIGTERM)
    return configured or default


def _exit_status(exception: BaseException) -> int:
    if isinstance(exception, KeyboardInterrupt):
        return _SIGNAL_STATUS_BASE + signal.SIGINT
    return _ERROR_STATUS
