"""Limits native libraries to one thread in each worker."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Wraps the fork of the supervisor. Resizing a thread pool after a fork can hang, so it is done before."""
    import threadpoolctl
    import torch

    with contextlib.ExitStack() as stack:
        stack.enter_context(threadpoolctl.threadpool_limits(1))
        # The child would also inherit the grad and autocast modes of whichever loop first asked for a batch.
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if cv2 := sys.modules.get("cv2"):
            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
        yield


def limit_torch_threads() -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
