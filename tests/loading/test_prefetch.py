"""The look-ahead policy, with letters for passes and no process."""

import itertools

import pytest

from lit_loaders import PoolOptions
from lit_loaders.loading.prefetch import PendingSteps, prioritize, window


def ranked(*positions, waiting=True):
    return " ".join(f"{name}{step}" for name, step in prioritize(positions, waiting))


def test_the_batch_that_is_waited_for_comes_on_top_of_the_window():
    position = PendingSteps([("a", range(4, 20))], [], 2)
    assert ranked(position) == "a4 a5 a6"
    assert ranked(position, waiting=False) == "a4 a5"


def test_the_window_runs_on_into_the_next_passes():
    assert ranked(PendingSteps([("a", range(1, 2))], [("b", range(2)), ("c", range(2))], 3)) == "a1 b0 b1 c0"


def test_running_passes_come_first_and_the_active_loaders_next_pass_last():
    train = PendingSteps([("t", range(8, 9))], [("n", range(9))], 2)
    valid, test = PendingSteps([], [("v", range(9))], 2), PendingSteps([("x", range(3, 9))], [], 1)
    assert ranked(train, valid, test) == "t8 x3 v0 v1 n0 n1"


def test_each_running_pass_keeps_its_requests_whichever_is_active():
    first, second = ("a", range(3, 9)), ("b", range(5, 9))
    assert ranked(PendingSteps([first, second], [], 2)) == "a3 a4 a5 b5 b6"
    assert ranked(PendingSteps([second, ("a", range(4, 9))], [], 2)) == "b5 b6 b7 a4 a5"


def test_a_later_epoch_is_planned_only_when_the_window_reaches_it():
    planned = []
    passes = (planned.append(name) or (name, range(4)) for name in "bcd")
    ranked(PendingSteps([("a", range(9))], passes, 2))
    assert planned == []
    ranked(PendingSteps([("a", range(8, 9))], passes, 2))
    assert planned == ["b"]


def test_endless_empty_passes_and_a_failing_plan_do_no_harm():
    assert ranked(PendingSteps([("a", range(1))], itertools.repeat(("b", range(0))), 2)) == "a0"
    assert ranked(PendingSteps([("a", range(1))], (("b", range(1 // n)) for n in (1, 0)), 3)) == "a0 b0"


@pytest.mark.parametrize(
    ("options", "arguments", "expected"),
    [
        ({}, (0, 64, 100), 0),
        ({}, (4, 64, 100), 8),
        ({}, (20, 1, 100), 20),
        ({}, (4, 64, None), 1),
        ({}, (4, 1, None), 4),
        ({"look_ahead": 0}, (4, 64, 100), 0),
        ({"look_ahead_bytes": 650}, (4, 64, 100), 6),
        ({"look_ahead_bytes": 650}, (4, 64, 100, 2), 3),
    ],
)
def test_the_window_fits_the_workers_and_the_memory(options, arguments, expected):
    assert window(PoolOptions(**options), *arguments) == expected
