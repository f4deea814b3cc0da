import numpy as np
import pytest

from lit_loaders import Sampling, Shard
from lit_loaders.samplers.blocks import BlockOrdering, Runs
from lit_loaders.samplers.planner import Planner
from tests.support import module


def planner(file_lengths, batch_size=4, drop_last=False, **sizes):
    sampling = Sampling(blocks=True, **sizes)
    size = sum(file_lengths)
    runs = Runs.cut(np.arange(size), file_lengths, sampling.run_length)
    return Planner("train", size, batch_size, BlockOrdering(runs, sampling), drop_last, varies=True)


def order(planner, rank=0, ranks=1, epoch=0, seed=0):
    plan = planner.plan(seed, Shard(rank, ranks), epoch)
    assert plan.layout == planner.layout(Shard(rank, ranks))
    return plan.indices(range(plan.layout.rows)).tolist()


@pytest.mark.parametrize("seed", range(30))
def test_each_sample_comes_once_and_ranks_have_equal_lengths(seed):
    random = np.random.default_rng(seed)
    lengths = [*random.integers(0, 60, 4).tolist(), 30]
    ranks = int(random.integers(1, 6))
    drop_last = bool(seed % 2)
    made = planner(lengths, drop_last=drop_last, run_length=int(random.integers(1, 20)), window=16)
    orders = [order(made, rank, ranks, epoch=seed % 3, seed=seed) for rank in range(ranks)]
    assert len(set(map(len, orders))) == 1
    everything = np.concatenate(orders)
    if drop_last:
        assert len(set(everything)) == len(everything) > sum(lengths) - 4 * ranks
    else:
        assert set(everything) == set(range(sum(lengths)))
        assert len(everything) < sum(lengths) + ranks


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    made = planner([6, 6], run_length=3, window=4)
    assert order(made, epoch=1) == order(planner([6, 6], run_length=3, window=4), epoch=1)
    assert len({tuple(order(made, epoch=epoch, seed=seed)) for epoch in range(3) for seed in range(3)}) == 9
    assert order(made) == [0, 1, 2, 7, 8, 6, 9, 11, 3, 10, 5, 4]  # checkpoints rely on it


def test_a_run_is_used_up_within_the_window_and_a_batch_mixes_many():
    runs = np.array(order(planner([6400] * 4))) // 64
    assert max(np.ptp(np.flatnonzero(runs == run)) for run in range(400)) < 2048 + 128
    assert len(set(runs[10_000:10_064])) > 20


def test_short_epochs_visit_every_sample():
    made = planner([40], run_length=4, samples_per_epoch=8)
    assert sorted(sample for epoch in range(5) for sample in order(made, epoch=epoch)) == list(range(40))


@pytest.mark.parametrize("other", [{"balanced": True}, {"shuffle": False}, {"repeats": 2}, {"per_class": 2}])
def test_blocks_go_with_no_other_way_to_draw(other):
    with pytest.raises(ValueError, match="blocks takes each sample once"):
        Sampling(blocks=True, **other)


def test_sizes_without_blocks_are_refused():
    with pytest.raises(ValueError, match="Pass blocks=True"):
        Sampling(window=5)


def test_sorted_data_is_named_and_a_shuffled_pack_mends_it(pets, command, recwarn):
    with pytest.warns(UserWarning, match="sorted by class.*pack --shuffle"):
        next(iter(module(pets, sampling="blocks").train_dataloader()))
    command("pack", pets, "plain.arrow", "--workers=0")
    command("pack", pets, "shuffled.arrow", "--shuffle", "--workers=0")
    next(iter(module("shuffled.arrow", sampling="blocks").train_dataloader()))
    assert not [warning for warning in recwarn if "sorted" in str(warning.message)]

    def by_name(pack):
        samples = module(pack).train_dataloader().dataset
        return {samples.name(i).partition(".arrow")[2]: (bytes(samples[i][0]), samples[i][1]) for i in range(36)}

    assert by_name("shuffled.arrow") == by_name("plain.arrow")
    assert list(by_name("shuffled.arrow")) != list(by_name("plain.arrow"))
