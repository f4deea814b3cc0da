"""Lets the ranks agree on a moment between two steps. It costs the steps nothing until a rank asks for one."""

import contextlib
import itertools
import queue
import threading
import time
from concurrent.futures import Future

import torch.distributed as dist

_REQUEST_POLL_SECONDS = 0.2
_ANSWER_POLL_SECONDS = 0.005
# Several runs may share one process group, and so its store.
_run_numbers = itertools.count()


class StepAgreement:
    """An agreement among the ranks on one of the boundaries between steps. Every rank must pass the same boundaries.

    A rank may be within a collective when another asks, so a thread answers for it, through torch.distributed's store.
    Each answer is the number of boundaries that the rank has passed. The first one that none has passed is chosen.
    """

    def __init__(self) -> None:
        self._store = dist.distributed_c10d._get_default_store()
        self._prefix = f"lit_loaders/steps/{next(_run_numbers)}"
        self._rank = dist.get_rank()
        self._world_size = dist.get_world_size()
        self._lock = threading.Lock()
        self._passed = 0
        # The chosen boundary. From its answer until that is known, this rank passes no other.
        self._chosen: Future[int] | None = None
        self._requests: queue.SimpleQueue[bool] = queue.SimpleQueue()  # unlike an Event, it is safe in a signal handler
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="lit_loaders agreement", daemon=True)
        self._thread.start()

    def request(self) -> None:
        """Asks for a boundary at which `pass_boundary` is true on every rank."""
        self._requests.put(True)

    def pass_boundary(self) -> bool:
        """Counts a boundary, and returns whether it is the chosen one."""
        with self._lock:
            self._passed += 1
            chosen = self._chosen
        if chosen is None or chosen.result() != self._passed:
            return False
        self._chosen = None
        return True

    def close(self) -> None:
        self._is_closed = True
        self._requests.put(False)
        self._thread.join(1)

    def _run(self) -> None:
        try:
            for number in itertools.count():
                key = f"{self._prefix}/{number}"
                self._wait_for_request(key)
                if self._is_closed:
                    return
                self._choose(key)
        except RuntimeError as error:  # the store has ended with the rank that held it
            if self._chosen is not None and not self._chosen.done():
                self._chosen.set_exception(error)

    def _wait_for_request(self, key: str) -> None:
        while not self._is_closed and not self._store.check([key]):
            with contextlib.suppress(queue.Empty):
                if self._requests.get(timeout=_REQUEST_POLL_SECONDS):
                    self._store.set(key, "")

    def _choose(self, key: str) -> None:
        """Answers a request, and waits until this rank has reached the chosen boundary."""
        with self._lock:
            chosen = self._chosen = Future()
            passed = self._passed
        answer_keys = [f"{key}/{rank}" for rank in range(self._world_size)]
        self._store.set(answer_keys[self._rank], str(passed))
        while self._chosen is chosen and not self._is_closed:
            if not chosen.done() and self._store.check(answer_keys):
                chosen.set_result(1 + max(map(int, self._store.multi_get(answer_keys))))
            time.sleep(_ANSWER_POLL_SECONDS)
