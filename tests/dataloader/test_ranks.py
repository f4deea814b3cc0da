"""lit_loaders.DataLoader on two real ranks, in each framework."""

import pytest

from lit_loaders import DataLoader, accelerated
from tests.support import python_ranks


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["plain_loop", "lightning", "fabric", "accelerate"])
def test_two_ranks(framework):
    python_ranks(2, "-m", "tests.support.dataloader_job", framework)


def test_the_helper_refuses_a_loader_that_is_not_prepared():
    with pytest.raises(TypeError, match=r"accelerator\.prepare"):
        accelerated(DataLoader(range(4)))
