"""The iterable that users and Trainers hold."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import BatchSampler, SequentialSampler

from lit_loaders._base.checks import check_integer
from lit_loaders._base.errors import UsageError
from lit_loaders.loading.iterator import LoaderIterator
from lit_loaders.loading.runner import LoaderRunner, worker_count
from lit_loaders.loading.state import check_version
from lit_loaders.sources.samples import ConcatSource


class Loader:
    """An iterable of the batches of one split. The `*_dataloader()` methods make it; do not construct it.

    By default a batch is (images, labels): float N x C x H x W, and int64 labels, which are -1 where there is
    none. It is yours to keep. Evaluation always starts at step 0, in source order. Outside a Trainer, the
    first `next()` of a training iterator starts the next epoch, unless `set_epoch` or `load_state_dict` has set the
    position. A Loader is not a DataLoader, because Lightning would rebuild that with a sampler of its own.

    Args:
        runner: The loader's internal state, which the DataModule supplies.
    """

    def __init__(self, runner: LoaderRunner) -> None:
        self._runner = runner

    def __repr__(self) -> str:
        return f"<{self._runner.split} loader: {self._runner.spec.planner.size} samples, batches of {self.batch_size}>"

    def __len__(self) -> int:
        planner = self._runner.open().planner
        return planner.layout(self._runner.placement().shard).steps

    def __iter__(self) -> Iterator[Any]:
        # Lightning makes iterators that it never reads, and sets the epoch after iter(). So nothing starts here.
        return LoaderIterator(self, self._runner)

    @property
    def batch_size(self) -> int:
        """The number of samples in a full batch, on this rank."""
        return self._runner.spec.planner.batch_size

    @property
    def num_workers(self) -> int:
        """The number of workers that load this split."""
        return worker_count(self._runner.spec.config, self._runner.split, self._runner.placement().local_ranks)

    @property
    def dataset(self) -> ConcatSource:
        """The split's samples before any transform, as a sequence with `classes` and `targets`."""
        return self._runner.open().dataset

    @property
    def sampler(self) -> SequentialSampler:
        """This rank's sample indices in the next pass. Its `set_epoch` is the loader's."""
        return _SamplerView(self._runner, self.set_epoch)

    @property
    def last_indices(self) -> list[int]:
        """The samples of the latest batch, as indices into `data.sample_names(split)`."""
        return self._runner.last_indices

    @property
    def batch_sampler(self) -> Any:
        """`sampler` in batches, as a torch BatchSampler. Strategies such as DeepSpeed read its `batch_size`."""
        # A value that was assigned comes first. In prediction, Lightning looks here for each batch's indices.
        batch_sampler = vars(self).get("batch_sampler", self._runner.index_recorder)
        if batch_sampler is None:
            return BatchSampler(self.sampler, self.batch_size, drop_last=False)
        return batch_sampler

    @batch_sampler.setter
    def batch_sampler(self, value: object) -> None:
        vars(self)["batch_sampler"] = value

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the next pass. A position that `load_state_dict` set within that epoch is kept.

        Args:
            epoch: The epoch, counted from 0.
        """
        check_integer("epoch", epoch, 0)
        self._runner.set_epoch(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """The position, the seed and a fingerprint of the data, as plain values that are the same on every rank."""
        return self._runner.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position. An evaluation loader always starts at step 0.

        Args:
            state: The result of `state_dict`.
        """
        check_version(state)
        if "pass" in state:
            raise UsageError("This state was saved by lit_loaders.DataLoader, and not by a DataModule's loader.")
        if self._runner.training:
            self._runner.restore(state)

    def close(self) -> None:
        """Ends the workers, unless another split is using them. The next use calls the DataModule's hooks again."""
        self._runner.close()

    def _end_run(self, _: None) -> None:
        group = self._runner.group
        has_datamodule = group.environment.end_run()
        if has_datamodule:
            group.close()
        else:
            self.close()

    # Lightning sets this to None as a Trainer's call ends, to stop a DataLoader's persistent workers. For a loader
    # that was passed without its DataModule, there is no other sign of the end.
    _iterator = property(lambda _: None, _end_run)


class _SamplerView(SequentialSampler):
    """A loader's order, for loops that call `loader.sampler.set_epoch`.

    It is a SequentialSampler because Lightning replaces any other kind under overfit_batches.
    """

    def __init__(self, runner: LoaderRunner, set_epoch: Any) -> None:
        self._runner = runner
        self.set_epoch = set_epoch

    def __len__(self) -> int:
        planner = self._runner.open().planner
        return planner.layout(self._runner.placement().shard).rows

    def __iter__(self) -> Iterator[int]:
        self._runner.open()
        plan = self._runner.plan(self._runner.state.next_start.epoch, self._runner.placement())
        return map(int, plan.indices(range(plan.layout.rows)))
