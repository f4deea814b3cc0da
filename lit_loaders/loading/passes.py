"""Where a loader is, where it goes next, and so which batches to load ahead."""

import contextlib
import weakref
from dataclasses import dataclass, replace
from typing import Any

from lit_loaders.loading.crew import Crew
from lit_loaders.loading.feed import BatchRequest, Feed
from lit_loaders.loading.host import Itinerary
from lit_loaders.samplers.plan import EpochPlan
from lit_loaders.samplers.planner import Planner


@dataclass(eq=False)
class Cursor:
    """A running pass. Its iterator owns it, so it ends when that is dropped."""

    itinerary: Itinerary
    plan: EpochPlan
    lap: int
    step: int
    stop: int
    expected_stop: int
    delivered: bool = False
    counts: bool = True
    staged: tuple[Any, list[int]] | Exception | None = None


class Passes:
    def __init__(self, crew: Crew, planner: Planner, feed: Feed) -> None:
        self.crew = crew
        self.planner = planner
        self.feed = feed
        self.training = planner.ordering is not None
        self.open = False
        self.handed_out = False
        # The next pass outside a Trainer; a Trainer's probable one; and whether to load either ahead.
        self.next = Itinerary(stride=int(self.training))
        self._guess: Itinerary | None = None
        self._expected = False
        self._laps = 0
        self._cursors: weakref.WeakSet[Cursor] = weakref.WeakSet()
        self._latest: weakref.ref[Cursor] | None = None
        # What a plain loop has done so far, and the length and epoch shift that this suggests for its next pass.
        self._lengths = [0, 0]
        self._last_epoch: int | None = None
        self._habit: int | None = None
        self._drift = 0
        crew.members.add(self)

    def begin(self, given: Itinerary | None) -> Cursor:
        crew, itinerary = self.crew, given or self.next
        self.open, self.feed.workers = True, crew.workers(self.planner.split)
        plan = self.planner.plan(crew.agreed_seed(), crew.place.shard, itinerary.epoch, starting=True)
        stop = min(plan.cut.steps, plan.cut.steps if itinerary.stop is None else itinerary.stop)
        # A loop that has twice left after the same number of steps will probably do so again.
        habit = self._lengths[0] if given is None and self._lengths[0] == self._lengths[1] < stop else 0
        cursor = Cursor(itinerary, plan, self._laps, itinerary.step, stop, habit or stop)
        self._laps, self._lengths = self._laps + 1, [self._lengths[1], 0]
        self._cursors.add(cursor)
        self._latest = weakref.ref(cursor)
        self._plan_next(itinerary, driven=given is not None)
        self._habit = habit or None
        if self.training and crew.terms.persistent:
            for member in self._validators():
                if member.handed_out:
                    member.open, member.feed.workers = True, crew.workers("valid")
                    member._expected |= given is None
        return cursor

    def _validators(self) -> list["Passes"]:
        return [
            member for member in self.crew.members if isinstance(member, Passes) and member.planner.split == "valid"
        ]

    def _plan_next(self, itinerary: Itinerary, driven: bool) -> None:
        following = itinerary.following()
        self._expected = following is not None and self.crew.terms.persistent
        epoch = itinerary.epoch + self.training
        self.next = Itinerary(epoch, stride=int(self.training))
        self._guess = following if driven else None
        # An evaluation loader that is given a new epoch for each pass will probably get another.
        self._drift = int(not self.training and not driven and self._last_epoch == itinerary.epoch - 1)
        self._last_epoch = itinerary.epoch

    def move_to(self, epoch: int, step: int = 0) -> None:
        self.next, self._drift, self._habit = replace(self.next, epoch=epoch, step=step), 0, None

    def advance(self, cursor: Cursor) -> BatchRequest:
        request = self.request(cursor)
        cursor.step += 1
        self._latest = weakref.ref(cursor)
        self._lengths[1] += 1
        if cursor.step > cursor.expected_stop:
            cursor.expected_stop, self._habit = cursor.stop, None
        if cursor.itinerary.validation and self.crew.terms.persistent:
            for member in self._validators():
                if member.open and not member._expected:
                    member._guess = cursor.itinerary.validation()
                    member._expected = member._guess is not None
        return request

    def request(self, cursor: Cursor) -> BatchRequest:
        return BatchRequest(self.feed, cursor.plan, cursor.step, cursor.lap)

    def is_running(self) -> bool:
        return any(cursor.step < cursor.stop for cursor in self._cursors)

    def forget_guesses(self) -> None:
        self._expected, self._guess, self._latest = False, None, None

    def upcoming(self) -> tuple[list[BatchRequest], list[BatchRequest]]:
        """The rest of the running pass and the passes after it, as far as the look-ahead reaches."""
        cursor = self._latest() if self._latest else None
        room = self.feed.window(self.planner.batch_size, cursor.plan.epoch if cursor else self.next.epoch)
        now = []
        if cursor:
            steps = range(cursor.step, cursor.expected_stop)[:room][cursor.staged is not None :]
            now = [BatchRequest(self.feed, cursor.plan, step, cursor.lap) for step in steps]
            room -= cursor.staged is not None
        later: list[BatchRequest] = []
        if self._expected and len(now) < room:
            with contextlib.suppress(Exception):  # a sampler's error is raised when its epoch starts
                self._guess_passes(room - len(now), later)
        return now, later

    def _guess_passes(self, room: int, requests: list[BatchRequest]) -> None:
        itinerary = self._guess or replace(self.next, epoch=self.next.epoch + self._drift, stop=self._habit)
        for lap in range(self._laps, self._laps + (room if self.training else 1)):
            plan = self.planner.plan(self.crew.agreed_seed(), self.crew.place.shard, itinerary.epoch)
            steps = range(plan.cut.steps)[itinerary.step : itinerary.stop][: room - len(requests)]
            requests += [BatchRequest(self.feed, plan, step, lap) for step in steps]
            following = itinerary.following()
            if following is None or len(requests) == room:
                break
            itinerary = following
