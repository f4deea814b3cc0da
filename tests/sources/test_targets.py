import tracemalloc

import numpy as np
import pytest
from PIL import Image

from lit_loaders import ImageDataModule, ManifestSource
from lit_loaders.labels.multi_hot import MultiHot, array_digest
from lit_loaders.packs.reader import PackSource
from lit_loaders.storage.cache_folder import cache_root


def random_matrix(seed):
    dice = np.random.default_rng(seed)
    dense = (dice.random((dice.integers(1, 30), dice.integers(1, 9))) < dice.random()).astype(np.float32)
    rows, columns = (np.tile(places[::-1], 2) for places in dense.nonzero())
    return MultiHot.of(rows, columns, dense.shape), dense, dice


def manifest(folder, rows, classes, seed=0):
    Image.new("RGB", (8, 8)).save(folder / "a.png")
    tags = np.random.default_rng(seed).integers(classes, size=(rows, 3)).tolist()
    (folder / "tags.csv").write_text("path,tags\n" + "".join(f"a.png,t{a}|t{b}|t{c}\n" for a, b, c in tags))
    return folder / "tags.csv"


def test_a_sparse_matrix_answers_as_the_dense_one_does():
    for seed in range(100):
        sparse, dense, dice = random_matrix(seed)
        picks, weights = dice.integers(-len(dense), len(dense), 7), dice.integers(1, 4, dense.shape[1])
        for index in (slice(None), slice(2, 5), picks, picks[0], dice.random(len(dense)) < 0.5):
            assert np.array_equal(sparse[index], dense[index])
        for axis in (0, 1):
            assert np.array_equal(sparse.sum(axis=axis), dense.sum(axis=axis))
        assert sparse.min() == dense.min()
        assert np.array_equal(sparse.largest(weights), [(dense * weights).max(1), (dense * weights).argmax(1)])
        assert np.array_equal(MultiHot.concatenate([sparse, sparse[picks]]), np.concatenate([dense, dense[picks]]))
        assert array_digest(sparse) == array_digest(dense)


def test_the_digest_of_many_blocks_is_that_of_the_dense_array():
    sparse = MultiHot.of(np.arange(1000), np.arange(1000) * 7 % 900, (1000, 900))
    assert array_digest(sparse) == array_digest(np.asarray(sparse))


@pytest.mark.parametrize("sampling", ["shuffle", "balanced"])
def test_sparse_labels_give_the_batches_and_state_that_dense_ones_do(tmp_path, sampling):
    sparse, dense = (ManifestSource(manifest(tmp_path, 200, 30)) for _ in range(2))
    assert type(dense.targets) is np.ndarray
    assert isinstance(sparse.target_values, MultiHot)
    assert dense.target_values is dense.targets
    results = []
    for source in (sparse, dense):
        options = {"valid_fraction": 0.3, "sampling": sampling, "classes": source.classes[::-1]}
        data = ImageDataModule(train=source, image_size=8, batch_size=20, num_workers=0, **options)
        loaders = data.train_dataloader(), data.val_dataloader()
        labels = [row for loader in loaders for _, batch in loader for row in batch.tolist()]
        results.append([labels, data.class_counts().tolist(), data.state_dict()])
    assert results[0] == results[1]


@pytest.mark.slow
def test_memory_follows_the_labels_given_and_not_the_classes(tmp_path):
    path = manifest(tmp_path, 20_000, 21_000)
    tracemalloc.start()
    try:
        data = ImageDataModule(train=path, image_size=8, batch_size=4, num_workers=0, sampling="balanced")
        labels = next(iter(data.train_dataloader()))[1]
        data.state_dict()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert labels.shape == (4, data.num_classes)
    assert peak < 20_000 * data.num_classes * 4 / 20


@pytest.mark.parametrize("cache", ["disk", "raw"])
def test_a_cache_leaves_sparse_labels_with_the_source(tmp_path, cache):
    def labels(**options):
        data = ImageDataModule(train=path, image_size=8, batch_size=20, num_workers=0, valid_fraction=0.3, **options)
        return [batch.tolist() for loader in (data.train_dataloader(), data.val_dataloader()) for _, batch in loader]

    path = manifest(tmp_path, 200, 500)
    assert labels(cache=cache) == labels()
    for pack in (cache_root() / "packs").glob("*.arrow"):
        assert set(PackSource(pack).targets.tolist()) == {-1}
