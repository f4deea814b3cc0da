"""The tests that need a GPU. `make gpu-check` runs them."""

import time

import pytest
import torch
from torchvision.transforms import Normalize, RandomErasing, ToTensor
from torchvision.transforms.functional import to_tensor

from lit_loaders import Mix, TrainCrop, fast_collate
from tests.support import Hooked, Recorder, joined, module, python, same, saving, trainer

pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")
RECIPES = {
    "crop": {},
    "unpinned": {"pin_memory": False},
    "uint8": {"normalize": False},
    "PIL transform": {"train_transform": TrainCrop(then=lambda image: image.rotate(90))},
    "floats": {"train_transform": TrainCrop(then=to_tensor)},
    "contiguous": {"channels_last": False, "batch_transform": Mix(cutmix=1)},
    "erasing": {"train_transform": TrainCrop(then=[ToTensor(), Normalize(0.5, 0.2), RandomErasing(value="random")])},
    "mix": {"batch_transform": Mix(mixup=0.8, cutmix=1, erase=0.5)},
}


def occupy(seconds):
    """Queues work that keeps the GPU busy for about that long."""
    torch.cuda._sleep(int(seconds * torch.cuda.clock_rate() * 1e6))


def on_cpu(batches):
    return [[member.cpu() for member in batch] for batch in batches]


@pytest.mark.parametrize("recipe", RECIPES)
def test_batches_match_the_cpus_although_the_gpu_lags_behind_and_nothing_synchronises(pets, recipe):
    settings = {"normalize": True, "image_size": 128, "num_workers": 2} | RECIPES[recipe]
    host, device = (module(pets, device=name, **settings).train_dataloader() for name in ("cpu", "cuda"))
    expected, copies = [*host, *host], []
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in (batch for _ in range(2) for batch in device):
            occupy(0.02)
            copies.append([member.clone() for member in batch])  # the batch itself is dropped, and its memory reused
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert copies[0][0].is_cuda
    assert copies[0][0].stride() == expected[0][0].stride()
    torch.testing.assert_close(joined(on_cpu(copies)), joined(expected), atol=1e-5, rtol=0)


def test_the_host_does_not_wait_for_a_busy_gpu(pets):
    data = module(pets, device="cuda", normalize=True, batch_transform=Mix(mixup=1, erase=1), num_workers=2)
    list(data.train_dataloader())
    occupy(3)
    done = torch.cuda.current_stream().record_event()
    list(data.train_dataloader())
    data.report()
    assert not done.query()
    done.synchronize()


@pytest.mark.parametrize("settings", [{}, {"collate_fn": fast_collate}, {"pin_memory": False}])
def test_batches_for_the_cpu_are_pinned_once_cuda_is_in_use(pets, settings):
    torch.cuda.init()
    images, labels = next(iter(module(pets, **settings).train_dataloader()))
    assert images.is_pinned() == labels.is_pinned() == settings.get("pin_memory", True)


def test_a_preview_and_a_pass_on_the_cpu_leave_cuda_usable_after_a_fork(pets):
    script = f"""
import os, torch
from tests.support import *
data = module({str(pets)!r}, normalize=True, num_workers=1)
data.preview(), list(data.train_dataloader()), data.report(), data.close()
if not os.fork():
    print(torch.ones(1, device="cuda").item(), flush=True)
    os._exit(0)
os.wait()
"""
    assert python("-c", script, fresh=True).stdout == "1.0\n"


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize(("step_seconds", "least", "most"), [(0.1, 0, 0.05), (0.025, 0.35, 0.7)])
def test_the_report_gives_the_gpus_idle_time(device, step_seconds, least, most):
    occupy(0.5)  # the clock rises under load
    torch.cuda.synchronize()
    data = module(train=Hooked(120, lambda _: time.sleep(0.0125)), num_workers=1, device=device)
    for _ in data.train_dataloader():
        occupy(step_seconds)
    torch.cuda.synchronize()
    assert least <= data.report().splits["train"]["waiting_share"] <= most


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true"])
def test_a_run_on_the_gpu_resumes_exactly(pets, tmp_path, precision):
    settings = {"normalize": True, "valid_fraction": 0.25, "num_workers": 2, "batch_transform": Mix(1, 1, erase=0.5)}
    flags = {"accelerator": "cuda", "devices": 1, "precision": precision, "max_epochs": 2}
    saving(tmp_path, flags, every_n_train_steps=4).fit(whole := Recorder(), datamodule=module(pets, **settings))
    trainer(**flags).fit(rest := Recorder(), datamodule=module(pets, **settings), ckpt_path=tmp_path / "04.ckpt")
    assert whole.seen[0][0].is_cuda
    assert whole.validated[0][0].is_cuda
    assert same(rest.seen, whole.seen[4:])


def test_a_hook_before_the_transfer_gets_pinned_host_tensors(pets):
    class Hooking(Recorder):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            self.pinned = batch[0].is_pinned()
            return batch

    trainer(accelerator="cuda", devices=1).fit(model := Hooking(), datamodule=module(pets, num_workers=1))
    assert model.pinned
    assert model.seen[0][0].is_cuda


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_a_strategy_over_nccl_takes_the_loader(pets, strategy):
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
fitter = trainer(accelerator="cuda", devices=1, strategy={strategy!r})
fitter.fit(model := Model(), datamodule=data)
print(len(model.seen), fitter.callback_metrics["mean"].item())
"""
    assert python("-c", script, fresh=True, env={"NCCL_SOCKET_IFNAME": "lo"}).stdout.splitlines()[-1] == "18 1.0"
