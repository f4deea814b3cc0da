"""Orders in which neighbouring samples belong together: `per_class`, and a user's Sampler."""

import numpy as np
import pytest
import torch

from lit_loaders import Sampling
from lit_loaders.samplers.per_class import PerClassOrdering
from tests.support import Draws, joined, module, same


@pytest.mark.parametrize("seed", range(40))
def test_every_batch_has_that_many_different_samples_of_each_of_its_classes(seed):
    dice = np.random.default_rng(seed)
    sizes = dice.integers(1, 10, dice.integers(2, 12)) ** dice.integers(1, 4)
    classes = dice.permutation(np.repeat(dice.permutation(20)[: len(sizes)], sizes))
    per_class, slots = dice.integers(1, 5), dice.integers(1, len(sizes) + 1)
    ordering = PerClassOrdering(classes, Sampling(per_class=per_class, balanced=bool(seed % 2)), per_class * slots)
    order = ordering.draw(seed, 0)
    assert len(order) == len(ordering)
    for batch in order.reshape(-1, slots * per_class):
        names, counts = np.unique(classes[batch], return_counts=True)
        assert counts.tolist() == [per_class] * slots
        assert len(set(batch)) == np.minimum(np.bincount(classes)[names], per_class).sum()
    uses = np.bincount(order, minlength=len(classes))
    assert all(np.ptp(uses[classes == name]) <= 1 for name in set(classes))


def test_classes_are_drawn_by_size_or_equally_and_all_of_them_meet():
    classes = np.repeat(range(6), [400, 200, 200, 160, 160, 80])
    plain, balanced = (PerClassOrdering(classes, Sampling(per_class=4, balanced=flag), 8) for flag in (False, True))
    assert sorted(plain.draw(0, 0)) == list(range(1200))
    assert np.bincount(classes[balanced.draw(0, 0)]).tolist() == [200] * 6
    pairs = {frozenset(batch) for epoch in range(8) for batch in classes[plain.draw(0, epoch)].reshape(-1, 8)}
    assert len(pairs) == 15


@pytest.mark.parametrize(("ranks", "drop_last"), [(1, True), (2, True), (4, False), (7, True)])
def test_each_rank_gets_whole_batches_and_resumes_exactly(pets, ranks, drop_last):
    def make(shard):
        settings = {"batch_size": 6, "drop_last": drop_last, "extras": ["index"]}
        return module(pets, sampling=Sampling(per_class=3), shard=shard, **settings).train_dataloader()

    alone = [batch[2]["index"] for batch in make((0, 1))]
    for rank in range(ranks):
        loader, resumed = make((rank, ranks)), make((rank, ranks))
        states, batches = zip(*((loader.state_dict(), batch) for batch in loader), strict=True)
        assert len(batches) == {1: 6, 2: 3, 4: 2, 7: 1}[ranks]
        assert same([batch[2]["index"] for batch in batches], (alone * 2)[rank::ranks][: len(batches)])
        assert all(batch[1].unique(return_counts=True)[1].tolist() == [3, 3] for batch in batches)
        if len(batches) > 1:
            resumed.load_state_dict(states[0])
            assert same([batch[:2] for batch in resumed], [batch[:2] for batch in batches[1:]])


def test_a_bad_sample_is_replaced_within_its_class(pets):
    for number in range(5):
        (pets / f"bee/0{number}.jpg").write_bytes(b"")
    data = module(pets, sampling={"per_class": 2}, on_error="skip")
    assert all(labels.unique(return_counts=True)[1].tolist() == [2, 2] for _, labels in data.train_dataloader())
    assert data.skipped


def test_impossible_batches_are_refused(pets):
    with pytest.raises(ValueError, match=r"batch_size=8.*per_class=2 needs 4 classes.*has 3"):
        module(pets, sampling={"per_class": 2}, batch_size=8).train_dataloader()
    with pytest.raises(ValueError, match=r"per_class.*weights"):
        Sampling(per_class=2, weights=[1])


def test_each_rank_gets_a_consecutive_run_of_a_samplers_global_batch():
    def batches(**settings):
        sampler = torch.utils.data.SequentialSampler(range(12))
        return list(module(Draws(12), sampling=sampler, drop_last=False, **settings).train_dataloader())

    first, second = (batches(shard=(rank, 2)) for rank in (0, 1))
    assert [labels.tolist() for _, labels in first + second] == [[0, 1, 2, 3], [8, 9], [4, 5, 6, 7], [10, 11]]
    assert same(joined([first[0], second[0], first[1], second[1]]), joined(batches(batch_size=8)))
