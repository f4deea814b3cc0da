"""A stand-in for a GPU, on which the CUDA tests are rehearsed.

Its tensors lie on the CPU, and its only slow work is `torch.cuda._sleep`, which the host does not wait for. A stand-in
refuses any arguments that torch's own function would refuse.
"""

import contextlib
import functools
import inspect
import threading
import time

import torch

CYCLES_PER_SECOND = 1e9


class Event:
    device = torch.device("cuda", 0)

    def __init__(self, enable_timing=False):
        self.has_timing = enable_timing
        self.reached_at = None

    def query(self):
        return time.perf_counter() >= self.reached_at

    def synchronize(self):
        time.sleep(max(0, self.reached_at - time.perf_counter()))

    def elapsed_time(self, end_event):
        assert self.has_timing
        assert end_event.query(), "a real event would raise"
        return (end_event.reached_at - self.reached_at) * 1000


class Stream:
    def __init__(self, device=None):
        self.done_at = 0.0

    def launch(self, seconds):
        self.done_at = max(self.done_at, time.perf_counter()) + seconds

    def record_event(self, event=None):
        event = event or Event()
        event.reached_at = max(self.done_at, time.perf_counter())
        return event

    def wait_event(self, event):
        self.done_at = max(self.done_at, event.reached_at)


class SimulatedCuda:
    """Replaces the parts of torch that the package and its CUDA tests use."""

    def __init__(self, monkeypatch):
        self._default_stream = Stream()
        self._thread = threading.local()
        self._pinned = []
        self._real_to = torch.Tensor.to
        self._real_empty = torch.empty
        functions = {
            "Event": Event,
            "Stream": Stream,
            "_sleep": lambda cycles: self._current_stream().launch(cycles / CYCLES_PER_SECOND),
            "current_device": lambda: 0,
            "current_stream": self._current_stream,
            "device": lambda device: contextlib.nullcontext(),
            "get_rng_state": lambda device: torch.zeros(1),
            "is_initialized": lambda: True,
            "stream": self._using,
            "synchronize": lambda: self._default_stream.record_event().synchronize(),
            **dict.fromkeys(["init", "manual_seed", "set_device", "set_rng_state", "set_sync_debug_mode"], _nothing),
        }
        for name, stand_in in functions.items():
            monkeypatch.setattr(torch.cuda, name, _checked_like(getattr(torch.cuda, name), stand_in))
        methods = {
            "to": self._to,
            "pin_memory": lambda tensor: self._pin(tensor.clone()),
            "is_pinned": lambda tensor: any(tensor.data_ptr() == pinned.data_ptr() for pinned in self._pinned),
            "record_stream": lambda tensor, stream: None,
        }
        for name, method in methods.items():
            monkeypatch.setattr(torch.Tensor, name, functools.partialmethod(functools.partial(method)), raising=False)
        monkeypatch.setattr(torch, "empty", self._empty)

    def _current_stream(self, device=None):
        return getattr(self._thread, "stream", None) or self._default_stream

    @contextlib.contextmanager
    def _using(self, stream):
        self._thread.stream = stream
        try:
            yield
        finally:
            self._thread.stream = None

    def _to(self, tensor, *arguments, **options):
        if not arguments or not isinstance(arguments[0], torch.device) or arguments[0].type != "cuda":
            return self._real_to(tensor, *arguments, **options)
        assert options == {"non_blocking": True}, "the host would wait for the device"
        return tensor.clone()

    def _empty(self, *arguments, pin_memory=False, **options):
        tensor = self._real_empty(*arguments, **options)
        return self._pin(tensor) if pin_memory else tensor

    def _pin(self, tensor):
        self._pinned.append(tensor)  # it stays alive, so that no other tensor gets its address
        return tensor


def _nothing(*_, **__):
    pass


def _checked_like(real, stand_in):
    signature = inspect.signature(real)

    def call(*arguments, **options):
        signature.bind(*arguments, **options)
        return stand_in(*arguments, **options)

    return call
