import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, Sampler, WeightedRandomSampler

from lit_loaders import DistributedEpochSampler, Sampling, Shard
from lit_loaders.samplers.holdout import holdout_mask
from lit_loaders.samplers.orders import SeededOrdering
from lit_loaders.samplers.plan import BatchLayout, EpochPlan
from tests.support import Draws, joined, module, same


def cases(count=60):
    dice = random.Random(0)
    for _ in range(count):
        ranks = dice.choice([1, 2, 3, 7, 64, 1024])
        yield dice.choice([dice.randint(1, 40), dice.randint(1, 4000)]), dice.choice([1, 2, 3, 16, 50]), ranks


def steps_of(plan):
    return [plan.indices(plan.layout.rows_of(step)).tolist() for step in range(plan.layout.steps)]


@pytest.mark.parametrize("drop_last", [True, False])
def test_training_ranks_cover_the_data_in_equal_steps_that_match_one_rank(drop_last):
    for size, batch, ranks in cases():
        order = SeededOrdering(size, Sampling()).draw(3, 1)
        layouts = [BatchLayout.for_training(size, batch, Shard(rank, ranks), drop_last) for rank in range(ranks)]
        shards = [steps_of(EpochPlan(layout, 3, "train", 1, order)) for layout in layouts]
        assert len({tuple(map(len, steps)) for steps in shards}) == 1
        everything = [index for steps in shards for step in steps for index in step]
        if drop_last and size >= batch * ranks:
            assert len(set(everything)) == len(everything) == size - size % (batch * ranks)
        else:
            assert set(everything) == set(range(size))
            assert len(everything) < size + ranks
        alone = steps_of(
            EpochPlan(BatchLayout.for_training(size, batch * ranks, Shard(), drop_last), 3, "train", 1, order)
        )
        for step in range(size // (batch * ranks)):
            assert sorted(index for steps in shards for index in steps[step]) == sorted(alone[step])


@pytest.mark.slow
def test_evaluation_counts_each_sample_once_with_no_empty_batch():
    for size, batch, ranks in cases(150):
        shards = [
            steps_of(EpochPlan(BatchLayout.for_evaluation(size, batch, Shard(r, ranks)), 0, "valid", 0))
            for r in range(ranks)
        ]
        assert all(0 < len(step) <= batch for steps in shards for step in steps)
        assert batch == 1 or len(set(map(len, shards))) == 1
        everything = [index for steps in shards[: ranks if size >= ranks else 1] for step in steps for index in step]
        assert sorted(everything) == list(range(size))


def test_resume_at_every_step_also_on_another_rank_count():
    for size, batch, ranks in [(23, 2, 2), (37, 1, 4), (2100, 1, 1024)]:
        loader = module(train=Draws(size), batch_size=batch * ranks).train_dataloader()
        states, batches = zip(*((loader.state_dict(), draws) for _ in range(2) for draws, _ in loader), strict=True)
        for step, state in enumerate(states[:-1]):
            resumed = module(train=Draws(size), batch_size=batch, shard=(ranks - 1, ranks)).train_dataloader()
            resumed.load_state_dict(state)
            rest = [draws for _ in range(2) for draws, _ in resumed]
            assert same(rest[: len(batches) - step - 1], [draws[ranks - 1 :: ranks] for draws in batches[step + 1 :]])


def test_orders_and_seeds_are_fixed_for_good():
    sampler = DistributedEpochSampler(range(8), seed=1)
    sampler.set_epoch(2)
    assert list(sampler) == [5, 6, 1, 4, 7, 0, 2, 3]
    assert sampler.seeds()[0] == 17803629938110367155


def test_the_public_sampler_gives_the_loaders_order_in_a_stock_data_loader():
    sampler = DistributedEpochSampler(Draws(20), num_replicas=2, rank=1, seed=5)
    sampler.set_epoch(3)
    ours = module(train=Draws(20), seed=5, shard=(1, 2), drop_last=False).train_dataloader()
    ours.sampler.set_epoch(3)
    assert isinstance(sampler, DistributedSampler)
    assert same(joined(DataLoader(Draws(20), 4, sampler=sampler))[1], joined(ours)[1])


def test_neighbouring_seeds_share_no_epoch():
    ordering = SeededOrdering(50, Sampling())
    assert len({tuple(ordering.draw(seed, epoch)) for seed in range(5) for epoch in range(5)}) == 25


def labelled(counts):
    dataset = Draws(sum(counts))
    dataset.targets = np.repeat(range(len(counts)), counts)
    return dataset


def drawn(data):
    return joined(data.train_dataloader())[1].numpy()


def test_balanced_sampling_and_class_weights():
    dataset = labelled([90, 9, 1])
    data = module(train=dataset, sampling={"balanced": True, "samples_per_epoch": 300})
    assert np.abs(np.bincount(dataset.targets[drawn(data)]) - 100).max() <= 2
    assert data.class_counts().tolist() == [90, 9, 1]
    assert torch.allclose(data.class_weights() * data.class_counts(), torch.tensor(100 / 3))
    with pytest.raises(ValueError, match="targets"):
        module(train=Draws(8), sampling="balanced").train_dataloader()


def test_weights_follow_their_samples_through_a_hold_out():
    data = module(train=Draws(100), valid_fraction=0.3, sampling=Sampling(weights=np.arange(100) % 2))
    indices = drawn(data)
    assert (indices % 2 == 1).all()
    assert not set(indices) & set(joined(data.val_dataloader())[1].tolist())
    with pytest.raises(ValueError, match="100 training samples"):
        module(train=Draws(100), sampling=Sampling(weights=[1, 2])).train_dataloader()


def test_source_weights_are_shares_of_the_epoch():
    data = module(train=[Draws(1), Draws(99)], sampling=Sampling(source_weights=[3, 1]), batch_size=100)
    loader = data.train_dataloader()
    next(iter(loader))
    assert abs(loader.last_indices.count(0) - 75) <= 1


def test_repeats_are_augmented_differently():
    draws, indices = joined(module(train=Draws(24), sampling=Sampling(repeats=3)).train_dataloader())
    assert (indices.view(8, 3) == indices[::3, None]).all()
    assert len(draws.unique(dim=0)) == 24


def test_short_epochs_visit_every_sample_before_any_again():
    data = module(train=Draws(24), sampling=Sampling(samples_per_epoch=8))
    assert sorted(np.concatenate([drawn(data) for _ in range(3)])) == list(range(24))


@pytest.mark.parametrize("make", [RandomSampler, lambda data: RandomSampler(data, generator=torch.Generator())])
def test_a_users_sampler_is_cut_by_rank_and_leaves_the_generators_alone(make):
    before = torch.get_rng_state()
    ranks = [module(train=Draws(16), sampling=make(range(16)), shard=(rank, 2), num_workers=rank) for rank in (0, 1)]
    epochs = [np.concatenate([drawn(data) for data in ranks]).tolist() for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(16))
    assert epochs[0] != epochs[1]
    assert torch.equal(before, torch.get_rng_state())


def test_a_distributed_sampler_is_not_sharded_twice():
    sampler = DistributedSampler(range(16), 2, 1)
    assert drawn(module(train=Draws(16), sampling=sampler, shard=(1, 2))).tolist() == list(sampler)


def test_look_ahead_neither_advances_a_sampler_nor_outlives_a_change_to_it():
    class Curriculum(Sampler):
        def __init__(self):
            self.first, self.calls = 0, 0

        def __len__(self):
            return 8

        def __iter__(self):
            self.calls += 1
            return iter(range(self.first, self.first + 8))

    sampler = Curriculum()
    data = module(train=Draws(30), sampling=sampler, num_workers=2)
    assert drawn(data).tolist() == list(range(8))
    sampler.first = 20
    assert drawn(data).tolist() == list(range(20, 28))
    assert sampler.calls == 2


def test_nothing_is_held_out_from_under_a_sampler():
    data = module(train=Draws(8), sampling=WeightedRandomSampler([0] * 7 + [1], 4), valid_fraction=0.5)
    with pytest.warns(UserWarning, match="held out"):
        assert drawn(data).tolist() == [7] * 4


def test_the_hold_out_is_stratified_and_leaves_every_class_in_training():
    for seed in range(50):
        counts = np.random.default_rng(seed).integers(1, 60, 12)
        strata = np.repeat(range(12), counts)
        taken = np.bincount(strata[holdout_mask(len(strata), strata, None, 0.2, None, seed)], minlength=12)
        assert (np.abs(taken - 0.2 * counts) <= 1).all()
        assert (taken < counts).all()


def test_folds_partition_the_data_and_groups_stay_whole():
    groups = np.arange(60) // 3
    folds = [module(train=labelled([30, 30]), fold=fold, groups=groups) for fold in range(5)]
    held = [joined(data.val_dataloader())[1].tolist() for data in folds]
    assert sorted(index for fold in held for index in fold) == list(range(60))
    assert all(
        len(fold) == 12 and not set(groups[fold]) & set(groups[drawn(data)])
        for fold, data in zip(held, folds, strict=True)
    )


def test_the_hold_out_ignores_the_global_seed():
    first, second = (module(train=Draws(40), valid_fraction=0.2, seed=seed).val_dataloader() for seed in (1, 2))
    assert same(joined(first)[1], joined(second)[1])
