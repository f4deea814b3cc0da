"""What holds for each exported crop, at its defaults. A new crop is included by itself."""

import pytest

import lit_loaders
from lit_loaders.engine.saved_preprocessing import preprocessing_arguments
from lit_loaders.transforms.base import Crop
from tests.support import encoded, evaluated, module, photo, rendered, same

EXPORTS = [getattr(lit_loaders, name) for name in lit_loaders.__all__]
CROPS = [kind for kind in EXPORTS if isinstance(kind, type) and issubclass(kind, Crop)]
pytestmark = pytest.mark.parametrize("kind", CROPS)


@pytest.fixture
def squares(tmp_path):
    """Images that have the size of the crop already, as PadCrop needs."""
    for number in range(8):
        (tmp_path / f"squares/{number % 2}").mkdir(parents=True, exist_ok=True)
        photo(number, 16, 16).save(tmp_path / f"squares/{number % 2}/{number}.png")
    return tmp_path / "squares"


def test_it_depends_on_the_seed_just_if_it_says_so(kind):
    data = encoded(photo(0, 32, 32))
    results = {rendered(kind(), data, (32, 32), seed).tobytes() for seed in range(8)}
    assert (len(results) > 1) == kind().is_random


@pytest.mark.slow
def test_workers_and_the_cache_change_nothing(kind, squares):
    expected = evaluated(squares, eval_transform=kind())
    assert same(evaluated(squares, eval_transform=kind(), cache="raw", num_workers=2), expected)


def test_it_comes_back_from_a_checkpoint(kind, squares):
    data = module(squares, eval_transform=kind())
    assert preprocessing_arguments(data.state_dict()["preprocessing"])["eval_transform"] == kind()
    assert module(**data.hparams).eval_transform == kind()
