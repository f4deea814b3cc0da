"""Subclasses and habits that users bring from other DataModules are obeyed, or get a message."""

import logging
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import StratifiedGroupKFold
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Sampler, Subset, random_split
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from lit_loaders import (
    CIFAR10DataModule,
    EvalCrop,
    ImageDataModule,
    LoaderWarning,
    Mix,
    MNISTDataModule,
    PadCrop,
    TrainCrop,
    fast_collate,
)
from tests.support import Draws, Recorder, files_of, joined, module, python, same, saving, trainer

SMALL = {"image_size": 8, "num_workers": 0}
TO_TENSOR = T.Compose([T.Resize((8, 8)), T.ToTensor()])


def warnings_of(data, **flags):
    """The warnings of a whole fit."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer(**flags).fit(Recorder(), datamodule=data)
    return [str(warning.message) for warning in caught if warning.category is LoaderWarning]


class OtherName(ImageDataModule):
    def setup(self, stage=None):
        self.train, self.val = random_split(ImageFolder(self.root, TO_TENSOR), [30, 6])
        assert len(self.val) == 6


class OwnNames(ImageDataModule):
    def setup(self, stage=None):
        self.sets = {"fit": ImageFolder(self.root)}


class NotPassedOn(ImageDataModule):
    def __init__(self, root, batch_size=16, **settings):
        super().__init__(root, **settings)
        self.save_hyperparameters()


class FromConfig(ImageDataModule):
    def __init__(self, root, config, **settings):
        super().__init__(root, **settings)
        self.save_hyperparameters(config)


class OwnTransform(ImageDataModule):
    def transform(self, split):
        return TrainCrop() if split == "train" else super().transform(split)


class OwnSource(ImageDataModule):
    def source(self, split):
        return self.root if split == "train" else None


class WithMethod(ImageDataModule):
    def collate_fn(self, samples):
        return samples


class WithProperty(ImageDataModule):
    @property
    def drop_last(self):
        return False


class OwnValidation(ImageDataModule):
    def val_dataloader(self):
        return DataLoader(Draws(4), 2)

    def test_dataloader(self):
        return self.val_dataloader()


class OwnTraining(ImageDataModule):
    def train_dataloader(self):
        return DataLoader(ImageFolder(self.root, TO_TENSOR), 12)


class LocalNamedLoader(ImageDataModule):
    def setup(self, stage=None):
        super().setup(stage)
        assert len(self.train_dataloader()) == 3

    def train_dataloader(self):
        loader = DataLoader({"train": ImageFolder(self.root, TO_TENSOR)}["train"], 12)
        return loader  # noqa: RET504 - the variable's name is what is tested


class ReadButUnused(ImageDataModule):
    def setup(self, stage=None):
        self.val_df = pd.DataFrame({"file": [getattr(self, "first_file", "a.jpg")]})

    @property
    def size(self):
        return len(self.val_df)


class ClassWide(ImageDataModule):
    val_split = 0.3


class OtherMeaning(ImageDataModule):
    fold = (0, 1)
    classes = ("Ameise", "Biene", "Katze")


class WrongCount(ImageDataModule):
    num_classes = 4


def assigned(data, **attributes):
    for name, value in attributes.items():
        setattr(data, name, value)
    return data


def with_edited_hparams(root, **settings):
    data = NotPassedOn(root, 64, **settings)
    data.hparams.num_workers = 1
    return data


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (OtherName, "OtherName.val holds data that no split uses. To load it, assign it to valid."),
        (OwnNames, "OwnNames.sets holds data"),
        (lambda root, **rest: assigned(ImageDataModule(root, **rest), train_dataset=Draws(3)), "assign it to train."),
        (lambda root, **rest: assigned(ImageDataModule(root, **rest), val=root / "ant"), "assign it to valid."),
        (lambda root, **rest: assigned(ImageDataModule(root, **rest), val_transform=EvalCrop()), "eval_transform"),
        (NotPassedOn, "has batch_size=16, but its loaders use 64"),
        (lambda root, **rest: FromConfig(root, {"valid_fraction": 0.3}, **rest), "has valid_fraction=0.3, but"),
        (with_edited_hparams, "has num_workers=1, but its loaders use 0"),
        (lambda root, **rest: OwnTransform(root, train_transform=TrainCrop(flip=0), **rest), "train_transform= is not"),
        (lambda root, **rest: OwnSource(root, valid=root, **rest), "valid= is not used"),
        (WithMethod, "defines collate_fn as a method"),
        (WithProperty, "defines drop_last"),
        (lambda root, **rest: OwnValidation(root, valid_fraction=0.25, **rest), "9 samples are held out"),
        (OwnTraining, "may load those samples too"),
        (LocalNamedLoader, "may load those samples too"),
        (lambda root, **rest: OwnValidation(root, valid_fraction=0.1, **rest), "4 samples are held out"),
        (ReadButUnused, "val_df holds data"),
        (ClassWide, "val_split is not used. Pass valid_fraction="),
        (WrongCount, "classes=[...]"),
    ],
)
def test_what_would_be_ignored_is_named_once(pets, make, words):
    (message,) = warnings_of(make(pets, **SMALL))
    assert words in message


class Splitting(ImageDataModule):
    def setup(self, stage=None):
        self.whole = ImageFolder(self.root, TO_TENSOR)
        self.train, self.valid = random_split(self.whole, [30, 6])


class ByHook(ImageDataModule):
    def setup(self, stage=None):
        self.train_set = ImageFolder(self.root)

    def source(self, split):
        return getattr(self, f"{split}_set", None)


class OwnLoaders(ImageDataModule):
    def __init__(self, root, batch_size=2, seed=4, **settings):
        super().__init__(root, batch_size=batch_size, **settings)
        self.save_hyperparameters()
        self.val_transform = TO_TENSOR
        self.val = Subset(ImageFolder(root, self.val_transform), range(seed))

    def val_dataloader(self):
        return DataLoader(self.val, self.hparams.batch_size)


class Deriving(ImageDataModule):
    def __init__(self, data_dir, batch_size=16, mean=0.5, **settings):
        super().__init__(train=data_dir, batch_size=batch_size // 2, mean=mean / 2, **settings)
        self.save_hyperparameters()
        self.data_dir = data_dir
        self.num_classes = 3


class Wrapping(ImageDataModule):
    def transform(self, split):
        return [self.train_transform, T.Grayscale(3)] if split == "train" else [super().transform(split)]


class ExtendingLoaders(ImageDataModule):
    def train_dataloader(self):
        return super().train_dataloader()

    def val_dataloader(self):
        return [super().val_dataloader(), DataLoader(Draws(4), 2)]


class LaterSplit(ImageDataModule):
    def setup(self, stage=None):
        self.spare = ImageFolder(self.root)
        if stage == "test":
            self.test = self.spare

    def predict(self, model):
        return model


@pytest.mark.parametrize(
    "make",
    [
        Splitting,
        LaterSplit,
        ByHook,
        OwnLoaders,
        Deriving,
        OwnValidation,
        ExtendingLoaders,
        lambda root, **rest: NotPassedOn(root, 64, **rest),
        lambda root, **rest: assigned(NotPassedOn(root, **rest), batch_size=8),
        lambda root, **rest: OwnTransform(root, eval_transform=EvalCrop(fraction=1), **rest),
        lambda root, **rest: Wrapping(root, train_transform=TrainCrop(), eval_transform=EvalCrop(), **rest),
    ],
)
def test_a_correct_subclass_gets_no_warning(pets, make):
    assert warnings_of(make(pets, **SMALL), max_epochs=1) == []


class WithDefaults(ImageDataModule):
    batch_size = 8
    image_size = 12
    collate_fn = staticmethod(fast_collate)

    def __init__(self, *arguments, **settings):
        self.valid_fraction = 0
        super().__init__(*arguments, **settings)


def test_class_attributes_and_early_assignments_are_the_defaults(pets):
    data = WithDefaults(pets, num_workers=0, image_size=None)
    assert [images.shape for images, _ in data.train_dataloader()] == [(8, 3, 12, 12)] * 4
    assert data.collate_fn is fast_collate
    assert data.hparams["batch_size"] == pickle.loads(pickle.dumps(data)).batch_size == 8
    assert WithDefaults(pets, batch_size=64).batch_size == 64
    with pytest.warns(LoaderWarning, match="sets batch_size=8, but the config's 64"):
        WithDefaults(**dict(ImageDataModule(pets, valid_fraction=0, image_size=12).hparams))


def test_a_val_dataloader_of_ones_own_leaves_all_samples_to_training(pets):
    assert len(OwnValidation(pets).train_dataloader().dataset) == 36
    assert len(ExtendingLoaders(pets).train_dataloader().dataset) == 32


def test_the_hold_out_stays_however_our_val_dataloader_is_reached(pets):
    def logged(method):
        return lambda self: method(self)

    class Decorated(ImageDataModule):
        @logged
        def val_dataloader(self):
            return super().val_dataloader()

    class Aliased(ImageDataModule):
        val_dataloader = ImageDataModule.val_dataloader

    class ByName(ImageDataModule):
        def val_dataloader(self, split="valid"):
            return self.loader(split)

    for datamodule_class in (Decorated, Aliased, ByName):
        data = datamodule_class(pets)
        assert [len(data.train_dataloader().dataset), len(data.val_dataloader().dataset)] == [32, 4]

    data = ImageDataModule(pets)
    ours = data.val_dataloader
    data.val_dataloader = lambda: ours()
    assert len(data.train_dataloader().dataset) == 36
    with pytest.warns(LoaderWarning, match="has those samples too"):
        assert len(data.val_dataloader().dataset) == 4


def test_a_class_attribute_that_means_something_else_does_no_harm(pets):
    with pytest.warns(LoaderWarning, match=r"sets fold=\(0, 1\), which is not used"):
        data = OtherMeaning(pets, **SMALL)
    assert warnings_of(data, max_epochs=1) == []


def test_a_checkpoint_with_a_hold_out_that_was_never_loaded_resumes_exactly(pets, tmp_path):
    settings = SMALL | {"batch_size": 8}
    whole = Recorder()
    saving(tmp_path / "run", every_n_train_steps=2).fit(whole, datamodule=ImageDataModule(pets, **settings))
    resumed = Recorder()
    with pytest.warns(LoaderWarning, match="held out of training"):
        trainer(max_epochs=3).fit(
            resumed, datamodule=OwnValidation(pets, **settings), ckpt_path=tmp_path / "run/02.ckpt"
        )
    assert same(resumed.seen, whole.seen[2:])


def test_num_classes_may_be_assigned_if_it_agrees(pets):
    data = assigned(module(pets), num_classes=3)
    assert len(data.train_dataloader()) == 9
    data.num_classes = 4
    with pytest.raises(ValueError, match=r"num_classes is 4.*classes=\["):
        data.train_dataloader()


@pytest.mark.parametrize(
    ("theirs", "ours"),
    {
        "shuffle": "sampling=",
        "val": "valid=",
        "transform": "train_transform=",
        "val_transforms": "eval_transform=",
        "sampler": "sampling=",
        "batch_sampler": "sampling=",
        "prefetch_factor": "look_ahead",
        "data_dir": "root=",
        "val_split": "valid_fraction=",
        "batch_sise": "'batch_size'",
    }.items(),
)
def test_another_loaders_argument_is_answered_with_ours(theirs, ours):
    for datamodule_class in (ImageDataModule, CIFAR10DataModule):
        with pytest.raises(TypeError, match=f"'{theirs}'.*{ours}"):
            datamodule_class(**{theirs: 1})


@pytest.mark.parametrize("workers", [0, 1])
def test_each_split_may_have_a_collate_fn(pets, workers):
    recipe = T.Compose([T.RandomResizedCrop(8), T.ToTensor()])
    for source in (pets, ImageFolder(pets, recipe)):
        data = module(train=source, collate_fn={"train": len}, valid_fraction=0.2, num_workers=workers, normalize=True)
        plain = module(train=source, valid_fraction=0.2, normalize=True)
        assert set(data.train_dataloader()) == {4}
        assert same(joined(data.val_dataloader()), joined(plain.val_dataloader()))
    assert same(data.preprocess(pets / "ant/00.jpg"), plain.preprocess(pets / "ant/00.jpg"))
    assert list(module(valid=pets, batch_size=40, collate_fn={"val": len}).val_dataloader()) == [36]
    with pytest.raises(ValueError, match="collate_fn has no split 'trian'"):
        module(pets, collate_fn={"trian": len})


@pytest.mark.parametrize("settings", [{}, {"num_workers": 1, "cache": "disk"}])
def test_the_training_samples_can_be_loaded_without_augmentation(pets, settings):
    data = module(pets, valid_fraction=0.2, batch_transform=Mix(erase=1), extras=["name"], **settings)
    loader = data.loader("train", augment=False)
    assert loader is data.loader("train", augment=False)
    images, names = zip(*((images, extras["name"]) for images, _, extras in loader), strict=True)
    assert [name for batch in names for name in batch] == data.sample_names("train")
    expected = torch.stack([data.preprocess(name) for name in data.sample_names("train")])
    assert (torch.cat(images).int() - expected).abs().max() <= 2
    assert data.train_dataloader().state_dict()["step"] == 0
    assert data.loader("train") is data.train_dataloader()
    assert data.loader("valid", augment=False) is data.val_dataloader()


def test_a_datasets_own_augmentation_is_left_out_too(pets):
    dataset = ImageFolder(pets, T.Compose([T.RandomResizedCrop(8), T.ToTensor()]))
    data = ImageDataModule(train=dataset, valid_fraction=0, num_workers=0)
    centres = ImageFolder(pets, T.Compose([T.Resize(9), T.CenterCrop(8), T.ToTensor()]))
    images, _ = joined(data.loader("train", augment=False))
    torch.testing.assert_close(images, joined(DataLoader(centres, 36))[0], atol=0.01, rtol=0)


def test_augmentation_that_cannot_be_left_out_is_named():
    dataset = Draws(4)
    dataset.steps = T.Compose([T.RandomHorizontalFlip()])
    with pytest.warns(LoaderWarning, match="augment=False cannot"):
        module(train=dataset).loader("train", augment=False)


def test_gather_returns_the_tensor_in_one_process_and_refuses_a_scalar(pets):
    assert module(pets).gather(torch.arange(3)).tolist() == [0, 1, 2]
    with pytest.raises(TypeError, match="one row for each sample"):
        module(pets).gather(torch.tensor(1.0))


class Rolling(Sampler):
    def __init__(self):
        self._seed = 100

    def __len__(self):
        return 10

    def set_epoch(self, epoch):
        self._seed = 100 + epoch

    def __iter__(self):
        return iter(np.roll(range(10), 100 - self._seed).tolist())


def test_a_plain_loop_may_set_the_epoch_of_its_own_sampler():
    sampler = Rolling()
    loader = module(train=Draws(10), sampling=sampler, num_workers=1).train_dataloader()

    def epoch():
        return joined(loader)[1][0].item()

    assert [epoch(), epoch()] == [0, 1]
    for number in (7, 7, 0):
        sampler.set_epoch(number)
        assert epoch() == loader.state_dict()["epoch"] == number
    loader.set_epoch(3)
    assert [epoch(), epoch()] == [3, 4]

    distributed = DistributedSampler(range(8), 1, 0)
    distributed.set_epoch(7)
    order = list(distributed)
    assert joined(module(train=Draws(8), sampling=distributed).train_dataloader())[1].tolist() == order


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, lambda dataset: Subset(dataset, range(len(dataset)))])
def test_a_loaders_dataset_has_the_classes_and_can_be_loaded_again(pets, wrap):
    data = module(pets, valid_fraction=0.2)
    dataset = data.val_dataloader().dataset
    assert dataset.classes == list(dataset.class_to_idx) == ["ant", "bee", "cat"]
    data.predict = wrap(dataset)
    assert same(joined(data.predict_dataloader()), joined(data.val_dataloader()))
    assert data.sample_names("predict") == data.sample_names("valid")


def test_a_limit_that_leaves_validation_without_some_classes_is_named(pets):
    def make():
        return module(pets, valid_fraction=0.5, batch_size=2)

    (message,) = warnings_of(make(), limit_val_batches=2)
    assert "limit_val_batches leaves 1 of the 3 classes" in message
    assert warnings_of(make(), max_epochs=1) == warnings_of(make(), fast_dev_run=True) == []


def test_needlessly_uneven_folds_are_named_with_a_way_to_even_ones(pets):
    dice = np.random.default_rng(0)
    groups = np.repeat(np.arange(120), np.ceil(dice.lognormal(1.5, 1.3, 120)).astype(int))
    labels = dice.choice(3, 120, p=[0.6, 0.33, 0.07])[groups]
    files = [str(pets / name) for name in dice.choice(list(files_of(pets)), len(groups))]
    images = np.zeros((len(groups), 8, 8, 3), np.uint8)
    with pytest.warns(LoaderWarning, match="folds are uneven.*StratifiedGroupKFold"):
        module(train=(images, labels), groups=groups, fold=0).val_dataloader()

    folds = np.empty(len(groups), int)
    for fold, (_, rows) in enumerate(StratifiedGroupKFold(5).split(groups, labels, groups)):
        folds[rows] = fold
    table = pd.DataFrame({"file": files, "label": labels, "fold": folds})
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The folds are uneven")
        assert len(module(train=table, groups=groups, fold=0).val_dataloader().dataset) == np.sum(folds == 0)
        module(pets, groups=np.arange(36) // 2, fold=0).val_dataloader()


@pytest.mark.slow
@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightnings_messages_obey_their_packages_log_level(package):
    code = (
        f"import logging, {package} as pl; from lit_loaders import ImageDataModule; "
        f"logging.getLogger({package!r}).setLevel({logging.ERROR}); pl.Trainer(logger=False)"
    )
    assert "GPU available" not in python("-c", code, fresh=True).stderr


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (lambda: MNISTDataModule(image_size=(28, 28)), PadCrop(padding=0, flip=0)),
        (lambda: MNISTDataModule(image_size=32), EvalCrop(fraction=1)),
        (lambda: CIFAR10DataModule(image_size=[32, 32]), PadCrop(padding=4)),
        (lambda: CIFAR10DataModule(image_size=64), TrainCrop()),
    ],
)
def test_a_small_set_keeps_its_recipe_however_its_size_is_written(data, expected):
    assert data().transform("train") == expected


class Stream(IterableDataset):
    def __iter__(self):
        return ((np.zeros((20, 20, 3), np.uint8), 0) for _ in range(10))


def test_an_iterable_dataset_obeys_drop_last_and_names_a_schedule():
    for settings, sizes in (({}, [4, 4, 2]), ({"drop_last": True}, [4, 4])):
        assert [len(labels) for _, labels in module(train=Stream(), **settings).train_dataloader()] == sizes
    with pytest.warns(LoaderWarning, match="train_size stays at 8"):
        module(train=Stream(), train_size={0: 8, 1: 16}).train_dataloader()


def test_mixing_gives_an_unlabelled_sample_no_class():
    _, targets = Mix(mixup=1, probability=0)(torch.zeros(3, 3, 4, 4), torch.tensor([1, -1, 0]), num_classes=2)
    assert targets.tolist() == [[0, 1], [0, 0], [1, 0]]
    _, targets = Mix(mixup=1)(torch.zeros(2, 3, 4, 4), torch.tensor([1, -1]), num_classes=2)
    assert targets.sum(dim=0).tolist() == pytest.approx([0, 1])
