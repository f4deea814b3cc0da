"""The CUDA path. `make gpu-check` runs these tests on a GPU. Without one, they are rehearsed on a stand-in."""

import time
from typing import NamedTuple

import pytest
import torch
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import Normalize, RandomErasing, ToTensor
from torchvision.transforms.functional import to_tensor

from lit_loaders import DataLoader, Mix, TrainCrop, fast_collate
from lit_loaders.loading.device import DeviceTransfer
from tests.support import LOOPBACK, Hooked, Recorder, joined, module, python, same, saving, trainer
from tests.support.simulated_cuda import SimulatedCuda

# The recipe of torchvision's IMAGENET1K_V2 weights.
PUBLISHED = transforms.Compose(
    [
        transforms.RandomResizedCrop(128),
        transforms.RandomHorizontalFlip(),
        transforms.TrivialAugmentWide(),
        ToTensor(),
        Normalize(0.5, 0.2),
        RandomErasing(0.5),
    ]
)
RECIPES = {
    "crop": {},
    "unpinned": {"pin_memory": False},
    "uint8": {"normalize": False},
    "PIL transform": {"train_transform": TrainCrop(then=lambda image: image.rotate(90))},
    "floats": {"train_transform": TrainCrop(then=to_tensor)},
    "contiguous": {"channels_last": False, "batch_transform": Mix(cutmix=1)},
    "erasing": {"train_transform": TrainCrop(then=[ToTensor(), Normalize(0.5, 0.2), RandomErasing(value="random")])},
    "published": {"train_transform": PUBLISHED, "batch_transform": Mix(mixup=0.2, cutmix=1)},
    "mix": {"batch_transform": Mix(mixup=0.8, cutmix=1, erase=0.5)},
}


class Gpu(NamedTuple):
    """A GPU, or the stand-in, whose tensors and Trainers are on the `accelerator` "cpu"."""

    accelerator: str
    cycles_per_second: float

    def occupy(self, seconds):
        """Queues work that keeps the GPU busy for about that long."""
        torch.cuda._sleep(int(seconds * self.cycles_per_second))

    def holds(self, tensor):
        return tensor.device.type == self.accelerator


@pytest.fixture(params=["cpu", "cuda"], ids=["rehearsal", "gpu"])
def accelerator(request):
    if (request.param == "cuda") != bool(torch.cuda.device_count()):
        pytest.skip("needs a GPU" if request.param == "cuda" else "a GPU needs no rehearsal")
    return request.param


@pytest.fixture
def gpu(accelerator, monkeypatch):
    if accelerator == "cpu":
        SimulatedCuda(monkeypatch)
    cycles = 200_000_000 if accelerator == "cuda" else 5_000_000
    for _ in range(2):  # the first turn starts CUDA, and raises the clock
        began = torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))
        torch.cuda._sleep(cycles)
        ended = torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))
        torch.cuda.synchronize()
    return Gpu(accelerator, cycles / began.elapsed_time(ended) * 1000)


def on_cpu(batches):
    return [[member.cpu() for member in batch] for batch in batches]


@pytest.mark.parametrize("recipe", RECIPES)
def test_batches_match_the_cpus_although_the_gpu_lags_behind_and_nothing_synchronises(pets, gpu, recipe):
    settings = {"normalize": True, "image_size": 128, "num_workers": 2} | RECIPES[recipe]
    host, device = (module(pets, device=name, **settings).train_dataloader() for name in ("cpu", "cuda"))
    expected = [*host, *host]
    copies = []
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in (batch for _ in range(2) for batch in device):
            gpu.occupy(0.02)
            copies.append([member.clone() for member in batch])  # the batch itself is dropped, and its memory reused
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert gpu.holds(copies[0][0])
    assert copies[0][0].stride() == expected[0][0].stride()
    torch.testing.assert_close(joined(on_cpu(copies)), joined(expected), atol=1e-5, rtol=0)


def test_the_host_does_not_wait_for_a_busy_gpu(pets, gpu):
    data = module(pets, device="cuda", normalize=True, batch_transform=Mix(mixup=1, erase=1), num_workers=2)
    for _ in range(3):  # to allocate pinned memory or to load a kernel for the first time may wait for the GPU
        gpu.occupy(0.2)
        list(data.train_dataloader())
    gpu.occupy(3)
    done = torch.cuda.current_stream().record_event()
    list(data.train_dataloader())
    data.report()
    assert not done.query()


@pytest.mark.parametrize("settings", [{}, {"collate_fn": fast_collate}, {"pin_memory": False}])
def test_batches_for_the_cpu_are_pinned_once_cuda_is_in_use(pets, gpu, settings):
    for images, labels in module(pets, num_workers=1, **settings).train_dataloader():
        assert images.is_pinned() == labels.is_pinned() == settings.get("pin_memory", True)
        time.sleep(0.01)  # the next batch is then made on the other thread


@pytest.mark.parametrize("collate_fn", [None, fast_collate])
def test_a_dataloader_pins_its_batches(pets, gpu, collate_fn, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    loader = DataLoader(ImageFolder(pets, PUBLISHED), 4, num_workers=1, pin_memory=True, collate_fn=collate_fn)
    for images, labels in loader:
        assert images.is_pinned()
        assert labels.is_pinned()
        time.sleep(0.01)


@pytest.mark.slow
def test_a_preview_and_a_pass_on_the_cpu_leave_cuda_usable_after_a_fork(pets, accelerator):
    script = f"""
import os, torch
from tests.support import *
data = module({str(pets)!r}, normalize=True, num_workers=1)
data.preview(), list(data.train_dataloader()), data.report(), data.close()
if not os.fork():
    print(torch.ones(1, device={accelerator!r}).item(), flush=True)
    os._exit(0)
os.wait()
"""
    assert python("-c", script, fresh=accelerator == "cuda").stdout == "1.0\n"


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize(("step_seconds", "least", "most"), [(0.15, 0, 0.09), (0.025, 0.35, 0.85)])
def test_the_report_gives_the_gpus_idle_time_and_not_the_hosts(gpu, device, step_seconds, least, most):
    data = module(train=Hooked(40, lambda _: time.sleep(0.0125)), num_workers=1, device=device)
    for _ in data.train_dataloader():
        gpu.occupy(step_seconds)  # the host goes straight on, and so spends all its time waiting for batches
    torch.cuda.synchronize()
    report = data.report()
    assert report.splits["train"]["waiting"] > 5 * report.splits["train"]["consuming"]
    assert least <= report.splits["train"]["waiting_share"] <= most
    assert report.bottleneck == ("model" if least == 0 else "reading")
    assert "GPU" in report.verdict


def test_the_copy_of_a_batch_does_not_count_as_the_gpus_work(pets, gpu, monkeypatch):
    stage = DeviceTransfer.stage
    monkeypatch.setattr(DeviceTransfer, "stage", lambda *given: time.sleep(0.05) or stage(*given))
    data = module(pets, num_workers=1, device="cuda")
    for _ in data.train_dataloader():
        gpu.occupy(0.005)
    torch.cuda.synchronize()
    assert data.report().splits["train"]["waiting_share"] > 0.6


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true"])
def test_a_run_on_the_gpu_resumes_exactly(pets, tmp_path, gpu, precision):
    settings = {"normalize": True, "valid_fraction": 0.25, "num_workers": 2, "batch_transform": Mix(1, 1, erase=0.5)}
    if gpu.accelerator == "cpu":  # a Trainer on a GPU chooses the device itself
        settings["device"] = "cuda"
    flags = {"accelerator": gpu.accelerator, "devices": 1, "precision": precision, "max_epochs": 2}
    saving(tmp_path, flags, every_n_train_steps=4).fit(whole := Recorder(), datamodule=module(pets, **settings))
    trainer(**flags).fit(rest := Recorder(), datamodule=module(pets, **settings), ckpt_path=tmp_path / "04.ckpt")
    assert gpu.holds(whole.seen[0][0])
    assert gpu.holds(whole.validated[0][0])
    assert same(rest.seen, whole.seen[4:])


def test_a_hook_before_the_transfer_gets_pinned_host_tensors(pets, gpu):
    class Hooking(Recorder):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            self.pinned = batch[0].is_pinned()
            return batch

    trainer(accelerator=gpu.accelerator, devices=1).fit(model := Hooking(), datamodule=module(pets, num_workers=1))
    assert model.pinned == (gpu.accelerator == "cuda")
    assert gpu.holds(model.seen[0][0])


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_a_strategy_over_nccl_takes_the_loader(pets, accelerator, strategy):
    if (accelerator, strategy) == ("cpu", "fsdp"):
        pytest.skip("FSDP refuses the CPU")
    script = f"""
import torch
from tests.support import *
class Model(Recorder):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))  # FSDP refuses a scalar
    def training_step(self, *arguments):
        return super().training_step(*arguments).sum()
data = module(train={str(pets)!r}, valid={str(pets)!r}, num_workers=2)
fitter = trainer(accelerator={accelerator!r}, devices=1, strategy={strategy!r})
fitter.fit(model := Model(), datamodule=data)
print(len(model.seen), fitter.callback_metrics["mean"].item())
"""
    output = python("-c", script, fresh=accelerator == "cuda", env=LOOPBACK | {"NCCL_SOCKET_IFNAME": "lo"}).stdout
    assert "18 1.0" in output.splitlines()
