"""The way to the device, without a GPU: on meta tensors. test_cuda.py has the rest."""

import time

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.strategies import DeepSpeedStrategy, SingleDeviceStrategy
from torch.utils._python_dispatch import TorchDispatchMode

from lit_loaders import ImageDataModule, Mix, TrainCrop
from lit_loaders.classifier.module import Classifier
from lit_loaders.loading.device import DeviceTransfer
from tests.support import Draws, Items, Recorder, joined, module, same, trainer


class Operations(TorchDispatchMode):
    """Lists the torch operations that run."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.append(str(operation))
        return operation(*args, **(kwargs or {}))


def test_a_step_never_reads_from_the_device_nor_loops_over_its_images():
    def operations(batch_size):
        arrays = np.zeros((64, 16, 16, 3), np.uint8), np.arange(64) % 4
        mix = Mix(mixup=1, erase=1)
        data = module(train=arrays, batch_size=batch_size, device="meta", normalize=True, batch_transform=mix)
        data.train_transform = False
        batches = iter(data.train_dataloader())
        next(batches)
        # A meta tensor has no values, so anything that would wait for the device raises.
        with Operations() as seen:
            images, labels = next(batches)
        assert images.is_meta
        assert labels.shape == (batch_size, 4)
        return seen.names

    assert operations(4) == operations(32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
def test_a_transforms_results_are_copied_once_into_memory_that_is_reused(dtype, monkeypatch):
    image = torch.arange(3 * 128 * 128).view(3, 128, 128).to(dtype)
    settings = {"eval_transform": False, "num_workers": 1, "pool": {"look_ahead": 0}}
    batches = iter(module(valid=Items(lambda index: (image + index, index), 400), **settings).val_dataloader())
    for _ in range(10):
        address = next(batches)[0].data_ptr()
    copies, stack = [], np.stack
    monkeypatch.setattr(np, "stack", lambda rows, out: copies.append(out.ctypes.data) or stack(rows, out=out))
    with Operations() as seen:
        images, labels = next(batches)
    assert copies == [address] == [images.data_ptr()]
    assert not any(word in name for name in seen.names for word in ("copy", "stack", "cat", "clone"))
    assert same(images, torch.stack([image + index for index in labels.tolist()]))


def test_nothing_starts_cuda_until_something_else_has(pets, monkeypatch):
    def forbidden(*_, **__):
        raise AssertionError("CUDA was started")

    for name in ("is_available", "_lazy_init", "current_stream", "Event"):
        monkeypatch.setattr(torch.cuda, name, forbidden)
    data = module(pets, normalize=True, batch_transform=Mix(erase=1))
    assert data.preview().size == (670, 830)
    assert len(list(data.train_dataloader())) == 9


def test_advice_on_a_device_is_never_to_stop_normalising(pets, monkeypatch):
    stage = DeviceTransfer.stage
    monkeypatch.setattr(DeviceTransfer, "stage", lambda *given: time.sleep(0.03) or stage(*given))
    verdicts = {}
    for device in ("cpu", "meta"):
        data = module(pets, device=device, normalize=True, num_workers=1, train_transform=TrainCrop())
        list(data.train_dataloader())
        verdicts[device] = data.report().verdict
    assert "normalize=false" in verdicts["cpu"]
    assert "normalize" not in verdicts["meta"]
    assert "uint8" in verdicts["meta"]


@pytest.mark.parametrize("owner", ["nobody", "model", "datamodule"])
@pytest.mark.parametrize("hook", ["on_before_batch_transfer", "transfer_batch_to_device"])
def test_lightnings_transfer_hooks_get_host_tensors(pets, owner, hook):
    class Finished(Exception):
        pass

    seen = []

    def note(self, batch, *_):
        seen.append(batch[0].device.type)
        return batch

    class Watcher(Callback):
        def on_train_batch_start(self, trainer, model, batch, index):
            raise Finished(batch[0].device.type)

    class OnMeta(SingleDeviceStrategy):
        root_device = property(lambda _: torch.device("meta"), lambda *_: None)

        def reduce(self, tensor, *_, **__):
            return 1 if tensor.is_meta else tensor  # Lightning sums the loader's length on the device

        def teardown(self):
            pass

    model = type("Model", (Recorder,), {hook: note} if owner == "model" else {})()
    data = type("Data", (ImageDataModule,), {hook: note} if owner == "datamodule" else {})(pets, num_workers=0)
    fitter = trainer(strategy=OnMeta(), callbacks=[Watcher()], limit_val_batches=0)
    fitter.strategy.accelerator.setup_device = lambda _: None
    with pytest.raises(Finished, match="cpu" if owner != "nobody" and hook.startswith("transfer") else "meta"):
        fitter.fit(model, datamodule=data)
    assert seen == ([] if owner == "nobody" else ["cpu"])


def test_deepspeed_reads_the_batch_size_and_the_batch_sampler_gives_the_next_pass():
    data, fitter, strategy = module(train=Draws(10), drop_last=False), trainer(), object.__new__(DeepSpeedStrategy)
    strategy._lightning_module = model = Recorder()
    model.trainer = fitter
    fitter._data_connector.attach_data(model, datamodule=data)
    assert strategy._auto_select_batch_size() == 4
    loader = data.train_dataloader()
    planned = list(loader.batch_sampler)
    assert list(map(len, planned)) == [4, 4, 2]
    assert [index for batch in planned for index in batch] == joined(loader)[1].tolist()


@pytest.mark.parametrize("given", [None, True])
def test_images_and_weights_are_contiguous_by_default_where_there_is_an_apple_gpu(pets, monkeypatch, given):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    images, _ = next(iter(module(pets, channels_last=given).train_dataloader()))
    assert images.is_contiguous() == (given is None)
    assert all(weights.is_contiguous() for weights in Classifier(3, "squeezenet1_1").parameters())
