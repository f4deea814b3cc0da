"""lit_loaders.DataLoader gives the same batches as torch's."""

import collections
import copy
import inspect
import pickle
import random
import traceback
import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile, ImageOps
from torch.utils import data
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from lit_loaders import DataLoader, LoaderWarning
from tests.support import Draws, Items, photo, python, recorded_decodes, same
from tests.support.dataloaders import CENTRE, RANDOM, ROUNDING, TO_FLOAT, assert_identical

Pair = collections.namedtuple("Pair", ["image", "label"])


class Tagged(torch.Tensor):
    pass


def large(index):
    return torch.full((3, 120, 100), float(index))


FORMS = {
    "tuple": lambda index: (torch.full((2, 3), index), index),
    "dict": lambda index: {"x": np.full(3, index, np.float32), "name": f"n{index}", "weight": index / 2},
    "strings": lambda index: (f"s{index}", b"bytes", np.str_("numpy")),
    "one string": str,
    "nested": lambda index: [[index, index + 0.5], {"deep": [np.int16(index), index % 2 == 0]}, ()],
    "named tuple": lambda index: Pair(large(index), np.float32(index)),
    "ordered dict": lambda index: collections.OrderedDict(b=np.bool_(index % 2), a=np.array(index)),
    "uint8 image": lambda index: np.full((300, 200, 3), index, np.uint8),
    "permuted": lambda index: (large(index).permute(1, 2, 0), torch.arange(6).view(2, 3).T),
    "bfloat16": lambda index: (large(index).repeat(2, 1, 1).bfloat16(), torch.tensor(index).half()),
    "ints and then floats": lambda index: index if index < 3 else index + 0.5,
    "more keys": lambda index: {"a": index} | ({"b": 1} if index % 2 else {}),
    "subclass": lambda index: torch.ones(2).as_subclass(Tagged),
    "strings and None": lambda index: ("name" if index % 2 == 0 else None,),
}


def random_arguments(dice, size):
    arguments = {"num_workers": dice.choice([0, 1, 2, 2])}
    if arguments["num_workers"]:
        arguments |= {"persistent_workers": dice.random() < 0.5, "prefetch_factor": dice.choice([None, 1, 3])}
    if dice.random() < 0.4:
        arguments["generator"] = torch.Generator().manual_seed(dice.randrange(99))
    kind = dice.choice(["plain", "shuffle", "shuffle", "sampler", "batch_sampler", "unbatched"])
    if kind == "batch_sampler":
        return arguments | {"batch_sampler": [dice.sample(range(size), dice.randint(1, 6)) for _ in range(4)]}
    if kind == "unbatched":
        return arguments | {"batch_size": None, "shuffle": True}
    if kind == "sampler":
        arguments["sampler"] = dice.choice(
            [
                data.WeightedRandomSampler(range(1, size + 1), 9),
                data.SubsetRandomSampler(np.arange(2, size)),
                data.DistributedSampler(range(size), 2, 1),
                [3, 1, 1, 4, 0],
            ]
        )
    if dice.random() < 0.2:
        arguments["collate_fn"] = dice.choice([list, data.default_collate])
    return arguments | {
        "batch_size": dice.randint(1, 7),
        "drop_last": dice.random() < 0.3,
        "shuffle": kind == "shuffle",
    }


def two_epochs(loader):
    torch.manual_seed(3)
    try:
        return [list(loader), list(loader)]
    except (KeyError, TypeError) as error:
        # Left to the garbage collector, torch's iterator would wait 5 s for each worker.
        traceback.clear_frames(error.__traceback__)
        return type(error).__name__


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.linux
def test_batches_equal_torchs_over_its_arguments(form):
    dataset = Items(FORMS[form], 13)
    for seed in range(5):
        ours, theirs = (
            loader_class(dataset, **random_arguments(random.Random(f"{form}{seed}"), 13))
            for loader_class in (DataLoader, data.DataLoader)
        )
        assert len(ours) == len(theirs)
        assert_identical(two_epochs(ours), two_epochs(theirs))


def test_it_is_a_torch_dataloader_with_the_same_signature_and_checks():
    assert issubclass(DataLoader, data.DataLoader)
    assert inspect.signature(DataLoader.__init__) == inspect.signature(data.DataLoader.__init__)
    assert [len(batch) for batch in DataLoader(range(5), 2, False, None, None, 1)] == [2, 2, 1]
    with pytest.raises(ValueError, match="mutually exclusive"):
        DataLoader(range(5), shuffle=True, sampler=[0])
    assert list(DataLoader([], num_workers=1)) == []


@pytest.mark.slow
def test_it_imports_no_lightning():
    code = (
        "from lit_loaders import DataLoader; import sys; list(DataLoader(range(4), num_workers=1)); print(*sys.modules)"
    )
    modules = python("-c", code, fresh=True).stdout.split()
    assert not {"lightning", "pytorch_lightning", "lightning_fabric", "hydra"} & set(modules)


class InBulk(Draws):
    def __getitems__(self, indices):
        return [(index, len(indices)) for index in indices]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("dataset", "arguments"),
    [
        ({"a": 1, "b": 2, "c": 3}, {"sampler": ["c", "a", "b"], "batch_size": 2}),
        (Items(lambda key: key[0] * key[1]), {"batch_sampler": [[(1, 2), (3, 4)], [(5, 6)]]}),
        (Items(lambda key: key.item()), {"sampler": torch.arange(6), "batch_size": 4}),
        (data.TensorDataset(torch.arange(9)), {"sampler": data.BatchSampler(range(9), 4, False), "batch_size": None}),
        (data.Subset(InBulk(9), [8, 2, 4, 6, 1]), {"batch_size": 3}),
        (range(9), {"batch_sampler": [[1], [], [2, 3]], "collate_fn": list}),
    ],
)
def test_keys_of_any_type_reach_the_dataset(dataset, arguments, workers):
    assert_identical(
        list(DataLoader(dataset, num_workers=workers, **arguments)),
        list(data.DataLoader(dataset, **arguments)),
    )


def test_a_sampler_without_an_end_is_read_as_far_as_needed():
    def endless():
        while True:
            yield from range(3)

    batches = iter(DataLoader(range(3), 2, sampler=endless(), num_workers=1))
    assert [next(batches).tolist() for _ in range(3)] == [[0, 1], [2, 0], [1, 2]]


class Photos(data.Dataset):
    """A Dataset as users write it."""

    def __init__(self, root, transform, open_image=lambda path: Image.open(path).convert("RGB")):
        self.paths = sorted(root.rglob("*.*"))
        self.transform = transform
        self.open_image = open_image

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        return {"image": self.transform(self.open_image(path)), "name": path.name}


def within_with(path):
    with Image.open(path) as image:
        assert image.format == "JPEG"
        assert image.filename == str(path)
        return image.convert("RGB")


def with_odd_files(pets):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo(1).save(pets / "ant/turned.jpg", exif=exif)
    photo(2).convert("L").save(pets / "ant/grey.jpg")
    photo(3).convert("CMYK").save(pets / "bee/cmyk.jpg")
    photo(4).convert("RGBA").save(pets / "bee/alpha.png")
    photo(5).save(pets / "cat/progressive.jpg", progressive=True)
    return pets


V2 = v2.Compose([v2.Resize((20, 24)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
DATASETS = {
    "folder": lambda root: ImageFolder(root, CENTRE),
    "v2": lambda root: ImageFolder(root, V2),
    "grey": lambda root: ImageFolder(root, T.Compose([T.Resize((9, 9)), T.Grayscale(), T.ToTensor()])),
    "erased": lambda root: ImageFolder(root, T.Compose([CENTRE, T.RandomErasing(0)])),
    "uint8": lambda root: ImageFolder(root, T.Compose([T.Resize((9, 9)), T.PILToTensor()])),
    "half": lambda root: ImageFolder(root, T.Compose([CENTRE, torch.Tensor.half])),
    "wrapped": lambda root: data.Subset(ImageFolder(root, CENTRE) + ImageFolder(root, CENTRE), range(5, 60, 2)),
    "two transforms": lambda root: ImageFolder(root, CENTRE) + ImageFolder(root, T.Compose([CENTRE, torch.neg])),
    "target_transform": lambda root: ImageFolder(root, CENTRE, float),
    "views": lambda root: ImageFolder(root, lambda image: [CENTRE(image), V2(image)]),
    "own class": lambda root: Photos(root, CENTRE),
    "upright": lambda root: Photos(root, CENTRE, lambda path: ImageOps.exif_transpose(Image.open(path).convert("RGB"))),
    "arrays": lambda root: Photos(root, lambda image: np.array(image.resize((8, 8)))),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", DATASETS)
def test_images_equal_torchs_up_to_rounding(pets, name, workers):
    dataset = DATASETS[name](with_odd_files(pets))
    tolerance = 2 if name in ("uint8", "arrays") else ROUNDING
    assert_identical(list(DataLoader(dataset, 7, num_workers=workers)), list(data.DataLoader(dataset, 7)), tolerance)


def test_images_equal_torchs_without_the_kernel(pets, monkeypatch):
    monkeypatch.setenv("LIT_LOADERS_KERNEL", "off")
    for dataset in (ImageFolder(pets, CENTRE), Photos(pets, CENTRE)):
        assert_identical(list(DataLoader(dataset, 7, num_workers=1)), list(data.DataLoader(dataset, 7)), ROUNDING)


@pytest.mark.parametrize(
    "make",
    [
        lambda root: DataLoader(ImageFolder(root, RANDOM), 6),
        lambda root: DataLoader(ImageFolder(root, RANDOM), 6, collate_fn=lambda samples: samples),
        lambda root: DataLoader(data.Subset(ImageFolder(root, lambda image: RANDOM(image)), range(36)), 6),
        lambda root: DataLoader(Photos(root, RANDOM), 6),
        lambda root: DataLoader(Photos(root, RANDOM, Image.open), 6),
        lambda root: DataLoader(Photos(root, RANDOM, within_with), None),
    ],
)
def test_the_crop_is_fused_with_decoding_in_any_dataset(pets, make):
    with recorded_decodes() as plans, warnings.catch_warnings():
        warnings.simplefilter("error")  # such as one of a file that is left open
        list(make(pets))
    assert [plan.resized for plan in plans] == [(16, 16)] * 36


@pytest.mark.parametrize("make", [ImageFolder, Photos])
def test_random_transforms_depend_on_the_seed_and_the_epoch_but_not_on_the_workers(pets, make):
    dataset = make(pets, T.Compose([T.RandomResizedCrop(16), T.ColorJitter(0.3), *TO_FLOAT]))
    first, second = two_epochs(DataLoader(dataset, 5))
    images = "image" if make is Photos else 0
    assert not same(first[0][images], second[0][images])
    assert_identical(two_epochs(DataLoader(dataset, 5, num_workers=2)), [first, second], 1e-6)


def test_a_sample_is_seeded_even_if_only_some_samples_draw():
    def make(index):
        return [random.random() if index % 5 == 3 else 0.0, np.random.rand() if index == 18 else 0.0, torch.rand(())]

    epochs = [two_epochs(DataLoader(Items(make, 40), 10, num_workers=workers)) for workers in (0, 1, 2)]
    assert_identical(epochs[1:], [epochs[0]] * 2)
    draws = torch.cat([batch[0] for epoch in epochs[0] for batch in epoch])
    assert len(draws.unique()) == 1 + 16


def test_albumentations_pipelines_with_one_seed_stay_in_step():
    import albumentations

    first, second = (albumentations.Compose([albumentations.RandomCrop(4, 4)], seed=1) for _ in range(2))
    image = np.asarray(photo(0))
    dataset = Items(lambda _: (first(image=image)["image"], second(image=image)["image"]))
    ((crops, masks),) = DataLoader(dataset, 8, num_workers=2)
    assert torch.equal(crops, masks)
    assert len(crops.unique(dim=0)) > 4


def test_loading_in_this_process_leaves_the_global_generators_as_torch_would():
    states = []
    for loader in (DataLoader(Draws(6), 2), data.DataLoader(range(6), 2)):
        random.seed(0)
        torch.manual_seed(0)
        list(loader)
        states.append((random.random(), torch.rand(()).item()))
    assert states[0] == states[1]


def test_batches_are_the_users_to_keep():
    for collate_fn in (None, torch.stack):
        batches = list(DataLoader(Items(large, 40), 2, num_workers=2, collate_fn=collate_fn))
        assert torch.cat(batches)[:, 2, -1, -1].tolist() == list(range(40))


def damage_scan(path):
    contents = path.read_bytes()
    path.write_bytes(contents[: len(contents) * 2 // 3] + b"\xff\xd9")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("make", [ImageFolder, Photos])
def test_a_damaged_file_that_pillow_reads_gives_its_pixels_and_one_warning(pets, make, workers):
    damage_scan(pets / "bee/03.jpg")
    dataset = make(pets, T.Compose([T.Resize((20, 20)), *TO_FLOAT]))
    with pytest.warns(LoaderWarning, match="damaged") as caught:
        ours = two_epochs(DataLoader(dataset, 7, num_workers=workers))
    assert len(caught) == 1
    assert_identical(ours, two_epochs(data.DataLoader(dataset, 7)), ROUNDING)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_file_that_is_cut_off_or_missing_raises_torchs_error_with_its_name(pets, workers, monkeypatch):
    dataset = ImageFolder(pets, CENTRE)
    path = pets / "bee/03.jpg"
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(OSError, match=r"bee.03\.jpg.*truncated"):
        list(DataLoader(dataset, 7, num_workers=workers))
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        assert_identical(list(DataLoader(dataset, 7, num_workers=workers)), list(data.DataLoader(dataset, 7)), ROUNDING)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=r"bee.03\.jpg"):
        list(DataLoader(dataset, 7, num_workers=workers))


class Forgiving(Photos):
    def __getitem__(self, index):
        try:
            image = Image.open(self.paths[index]).convert("RGB")
        except OSError:
            image = Image.new("RGB", (30, 30))
        return self.transform(image)


def test_a_dataset_that_handles_bad_files_itself_still_does(pets):
    (pets / "bee/03.jpg").write_bytes((pets / "bee/03.jpg").read_bytes()[:-200])
    dataset = Forgiving(pets, CENTRE)
    assert_identical(list(DataLoader(dataset, 7, num_workers=1)), list(data.DataLoader(dataset, 7)), ROUNDING)


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(range(5))


def test_an_iterable_dataset_runs_as_in_torch_and_says_so_once():
    loader = DataLoader(Stream(), 2, num_workers=1, persistent_workers=True)
    with pytest.warns(LoaderWarning, match="IterableDataset") as caught:
        assert_identical(two_epochs(loader), two_epochs(data.DataLoader(Stream(), 2)))
    assert len(caught) == 1
    loader.load_state_dict(loader.state_dict())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_a_copy_has_a_position_and_workers_of_its_own(duplicate):
    loader = DataLoader(range(6), 2, num_workers=1, persistent_workers=True)
    next(iter(loader))
    state = loader.state_dict()
    other = duplicate(loader)
    assert len(list(other)) == 3
    assert loader.state_dict() == state != other.state_dict()
