"""A DataLoader's seed and position: how it starts a pass, saves one and resumes it."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from lit_loaders._base.errors import UsageError
from lit_loaders._base.generators import GLOBAL_GENERATORS, advanced_since, preserved, restore_states, states_of
from lit_loaders._base.notices import Notice
from lit_loaders._base.seeding import derive_seed, preserved_globals, seed_globals
from lit_loaders.engine.dataloader.order import Order, Samplers
from lit_loaders.engine.trainer import TrainerEnvironment, TrainingSlot, continue_fabric_at, keep_restored_seed
from lit_loaders.loading.environment import StepRange
from lit_loaders.loading.state import STATE_VERSION, check_version

# The name of the DataLoader's own `generator` among the others.
_LOADER_GENERATOR = "loader"


@dataclasses.dataclass
class PassRecord:
    """The facts from which a pass can be started again. Its fields are part of the stored format.

    Attributes:
        number: The number of passes before it, or the Trainer's epoch.
        seed: Its seed, before the rank is mixed in.
        first_seed: The seed that was last drawn. Passes that draw none derive theirs from it.
        epoch: The sampler's epoch, if it shows one.
        rank: The rank that made it.
        sampler_states: The state at its start of each generator that the sampler draws from.
        carried_generators: The names of the generators whose states the later passes depend on.
        is_finished: Whether its iterator has raised StopIteration.
    """

    number: int
    seed: int
    first_seed: int
    epoch: int | None
    rank: int
    sampler_states: dict[str, Any]
    carried_generators: list[str] = dataclasses.field(default_factory=list)
    is_finished: bool = False


@dataclasses.dataclass
class _SavedPass:
    """A pass and its progress, as a state holds them. `step`, `reads` and `digest` are the Order's.

    Attributes:
        generator_states: The states of the record's `carried_generators`.
        torch_seed: The saving rank's `torch.initial_seed()`, which shows whether the ranks were seeded alike.
    """

    record: PassRecord
    step: int
    reads: int
    digest: str
    generator_states: dict[str, Any]
    torch_seed: int


class Position:
    """The seed and the position of one DataLoader.

    Attributes:
        samplers: The DataLoader's samplers.
        generator: Its `generator`.
    """

    def __init__(self, samplers: Samplers, generator: torch.Generator | None) -> None:
        self.samplers = samplers
        self.generator = generator
        self._latest: PassRecord | None = None
        self._latest_slot: TrainingSlot | None = None
        self._delivering: tuple[PassRecord, Order] | None = None
        self._restored: _SavedPass | None = None

    def start_pass(self, is_persistent: bool, stop: int | None) -> tuple[PassRecord, Order]:
        """Starts the rest of a restored pass, or else a new one. `stop` is a Trainer's limit on an evaluation."""
        saved = self._take_restored()
        if saved is not None and self._choose_pass(saved.record):
            return saved.record, self._replay(saved, saved.step, stop)

        latest = self._latest
        number = 0 if latest is None else latest.number + 1
        # torch draws a seed as it starts workers. Drawing as often leaves the sampler the same random numbers.
        if latest is None or not is_persistent:
            seed = first_seed = self._draw_seed()
        else:
            first_seed = latest.first_seed
            seed = derive_seed(first_seed, number)
        record, order = self._new_pass(number, seed, first_seed, stop)
        record.carried_generators = list(record.sampler_states)
        if not is_persistent:
            record.carried_generators.append("torch" if self.generator is None else _LOADER_GENERATOR)
        return record, order

    def start_training_pass(
        self, is_persistent: bool, steps: StepRange, slot: TrainingSlot
    ) -> tuple[PassRecord, Order]:
        """Starts a Trainer's training pass, at the epoch and step that the Trainer has reached."""
        if slot.missed_state is not None:
            self._restore(slot.missed_state)
            slot.missed_state = None
        saved = self._take_restored()
        if saved is not None:
            slot.seed = saved.record.first_seed
            if saved.record.number == steps.epoch:
                return saved.record, self._replay(saved, steps.start, steps.stop)

        if slot.seed is None:
            slot.seed = self._draw_seed()
        elif not is_persistent:
            self._draw_seed()  # as torch does
        seed = slot.seed
        # An epoch comes again under overfit_batches, and if a Trainer is given one loader twice.
        if self._latest is not None and self._latest.number == steps.epoch and self._latest_slot is slot:
            seed = self._latest.seed
        with _global_generators_for(seed, steps.epoch):
            record, order = self._new_pass(steps.epoch, derive_seed(seed, steps.epoch), slot.seed, steps.stop)
            order.skip_to(steps.start)
        self._latest_slot = slot
        record.carried_generators = [name for name in record.sampler_states if name not in GLOBAL_GENERATORS]
        return record, order

    def predict_next_pass(self, record: PassRecord, steps: StepRange | None, reads: int) -> Order | None:
        """The first steps that will probably follow a pass with persistent workers. No generator is advanced."""
        number = record.number + 1
        seeding: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if steps is not None and steps.is_training:
            following = steps.following()
            if following is None:
                return None
            number = following.epoch
            seeding = _global_generators_for(record.first_seed, number)
        samplers = self.samplers.copy_for_next_epoch()
        if samplers is None:
            return None
        seed = derive_seed(record.first_seed, number)
        with preserved(samplers.generators()), seeding:
            order = Order(samplers, derive_seed(seed, record.rank), stop=None if steps is None else steps.stop)
            order.read_until(reads)
        return order

    def follow(self, record: PassRecord, order: Order) -> None:
        """Makes this pass the one that `state_dict` saves."""
        self._delivering = record, order

    def state_dict(self) -> dict[str, Any]:
        saved = self._restored
        if saved is None and self._delivering is not None:
            record, order = self._delivering
            names = record.carried_generators
            generators = {name: generator for name, generator in self._generators().items() if name in names}
            saved = _SavedPass(
                record, order.step, order.reads, order.digest, states_of(generators), torch.initial_seed()
            )
        return {"version": STATE_VERSION, "pass": None if saved is None else dataclasses.asdict(saved)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._restore(state)
        if self._latest is None:
            return
        keep_restored_seed(self.samplers.outermost, self._latest.first_seed)
        if self._latest.epoch is not None:
            self.samplers.set_epoch(self._latest.epoch)

    def _restore(self, state: Mapping[str, Any]) -> None:
        check_version(state)
        if "pass" not in state:
            raise UsageError("This state was saved by a DataModule or its loader, and not by lit_loaders.DataLoader.")
        self._latest = None
        self._delivering = None
        self._restored = None
        if state["pass"] is None:
            return
        fields = copy.deepcopy(state["pass"])
        saved = _SavedPass(**fields | {"record": PassRecord(**fields["record"])})
        self._restored = self._for_this_rank(saved)
        self._latest = saved.record
        restore_states(self._generators(), self._restored.generator_states)

    def _take_restored(self) -> _SavedPass | None:
        saved = self._restored
        self._restored = None
        return saved

    def _draw_seed(self) -> int:
        return int(torch.empty((), dtype=torch.int64).random_(generator=self.generator))

    def _generators(self) -> dict[str, Any]:
        generators = self.samplers.generators()
        if self.generator is not None:
            generators[_LOADER_GENERATOR] = self.generator
        return generators

    def _rank(self) -> int:
        rank = self.samplers.rank
        if rank is None:
            return TrainerEnvironment().placement().shard.rank
        return rank

    def _new_pass(self, number: int, seed: int, first_seed: int, stop: int | None) -> tuple[PassRecord, Order]:
        rank = self._rank()
        generators = self._generators()
        states = states_of(generators)
        order = Order(self.samplers, derive_seed(seed, rank), stop)
        order.read_until(1)
        sampler_states = {name: states[name] for name in advanced_since(generators, states)}
        self._latest_slot = None
        self._latest = PassRecord(number, seed, first_seed, self.samplers.epoch, rank, sampler_states)
        return self._latest, order

    def _choose_pass(self, record: PassRecord) -> bool:
        """Returns whether to go on with a saved pass, outside a Trainer. Under Fabric, it also mends the epoch."""
        next_number = record.number + 1 if record.is_finished else record.number
        if continue_fabric_at(self.samplers.outermost, next_number):
            self.samplers.set_epoch(next_number)
            return not record.is_finished

        epoch = self.samplers.epoch
        if epoch is not None and record.epoch is not None and epoch < record.epoch:
            text = (
                f"The loaded state is from epoch {record.epoch}, but the sampler has since been set to epoch {epoch}, "
                f"so that epoch starts afresh. To resume, call set_epoch({record.epoch})."
            )
            Notice.warning("resumed-in-earlier-epoch", text).emit()
        return not record.is_finished and epoch == record.epoch

    def _replay(self, saved: _SavedPass, step: int, stop: int | None) -> Order:
        """A saved pass at a step. The sampler runs again for the earlier steps, but no sample is loaded."""
        record = saved.record
        is_same_rank = record.rank == self._rank()
        record.rank = self._rank()
        record.is_finished = False
        generators = self._generators()
        with preserved({name: generators[name] for name in generators.keys() & record.sampler_states.keys()}):
            restore_states(generators, record.sampler_states)
            order = Order(self.samplers, derive_seed(record.seed, record.rank), stop)
            order.skip_to(step)
            order.read_until(saved.reads)
        if is_same_rank and step == saved.step and order.digest != saved.digest:
            _warn_of_other_order(
                "Keep the Dataset's length, the batch size and the number of ranks, and let a sampler of your own "
                "depend on set_epoch and its generators alone."
            )
        return order

    def _for_this_rank(self, saved: _SavedPass) -> _SavedPass:
        """Lightning gives rank 0's state to all. Its generators are left out on a rank that was seeded differently."""
        record = saved.record
        if record.rank == self._rank() or saved.torch_seed == torch.initial_seed():
            return saved
        if record.sampler_states:
            _warn_of_other_order(
                f"The state is that of rank {record.rank}. Seed all ranks alike, or save one for each."
            )
        record.sampler_states = {}
        record.first_seed = derive_seed(record.first_seed, self._rank())
        return dataclasses.replace(saved, generator_states={})


@contextlib.contextmanager
def _global_generators_for(seed: int, epoch: int) -> Iterator[None]:
    """Gives a sampler global generators that depend on a Trainer's epoch alone. The first epoch has them as they are.

    The real ones would differ after a resume, since Lightning does not save them, and may skip a validation.
    """
    if epoch == 0:
        yield
        return
    with preserved_globals():
        seed_globals(derive_seed(seed, "sampler", epoch))
        yield


def _warn_of_other_order(advice: str) -> None:
    text = "The sampler gives another order than before the checkpoint, so this epoch repeats and misses samples."
    Notice.warning("sampler-order-differs", f"{text} {advice}").emit()
