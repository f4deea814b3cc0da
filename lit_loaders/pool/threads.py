"""Limits native libraries to one thread in each worker."""

import contextlib
import sys
from collections.abc import Iterator

# These limit the libraries that a child process loads after its start.
ONE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "RAYON_NUM_THREADS": "1",
}


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Limits the libraries that are already loaded to one thread, for as long as the supervisor is being forked.

    The child inherits the limits. It cannot set them itself, since resizing a thread pool after a fork can hang.
    """
    import threadpoolctl
    import torch

    with contextlib.ExitStack() as stack:
        stack.enter_context(threadpoolctl.threadpool_limits(1))
        # The child would also inherit the grad and autocast modes of whichever loop first asked for a batch.
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        cv2 = sys.modules.get("cv2")
        if cv2 is not None:
            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
        yield


def limit_torch_threads() -> None:
    """Limits torch to one thread, if it has been imported."""
    torch = sys.modules.get("torch")
    if torch is not None:
        torch.set_num_threads(1)
