import random

import pytest

from lit_loaders.pool.messages import NO_ROW, FailedRow, RequestUpdate, Task, TaskReport, WorkItem
from lit_loaders.pool.scheduler import TRIES, Scheduler


def item(number, rows=8, workers=2, **fields):
    return WorkItem(0, b"", rows, workers, id=number, **fields)


def drain(scheduler, workers, seconds=0.001):
    served = []
    while list(scheduler.assign(workers)) or any(scheduler.queues.values()):
        for worker in workers:
            if scheduler.queues[worker]:
                served.append((worker, scheduler.queues[worker][0]))
                scheduler.finish(worker, TaskReport(b"", seconds, False))
    return served


def test_workers_share_the_most_urgent_batch():
    scheduler = Scheduler()
    scheduler.set_requests(RequestUpdate([item(0), item(1)], [1, 0]))
    assert [(worker, task.item.id) for worker, task in scheduler.assign([0, 1])] == [(0, 1), (1, 1)]


def test_a_count_caps_the_workers_of_an_item():
    scheduler = Scheduler()
    scheduler.set_requests(RequestUpdate([item(0, 40, workers=1), item(1, 40, workers=4)], [0, 1]))
    served = drain(scheduler, range(4))
    assert {worker for worker, task in served if task.item.id == 0} == {0}
    assert {worker for worker, task in served if task.item.id == 1} >= {1, 2, 3}


def test_a_dropped_item_keeps_its_memory_until_its_tasks_end():
    scheduler = Scheduler()
    scheduler.set_requests(RequestUpdate([item(0)], [0]))
    list(scheduler.assign([0]))
    scheduler.set_requests(RequestUpdate([], []))
    assert scheduler.take_finished() == []
    scheduler.finish(0, TaskReport(b"x", 0.1, False))
    assert [(done.id, done.results) for done in scheduler.take_finished()] == [(0, [])]


def test_a_row_that_keeps_failing_is_given_up_and_the_others_are_done():
    scheduler = Scheduler()
    scheduler.set_requests(RequestUpdate([item(0, 3, workers=1)], [0]))
    for _ in range(TRIES):
        list(scheduler.assign([0]))
        scheduler.lose_worker(0, 0, "crash")
    served = drain(scheduler, [0])
    assert [row for _, task in served for row in range(task.start, task.stop)] == [1, 2]
    assert scheduler.take_finished()[0].failed_rows == [FailedRow(0, "crash")]


def test_under_random_faults_each_item_ends_once_with_each_row_accounted_for():
    for seed in range(200):
        dice, scheduler = random.Random(seed), Scheduler()
        items = [item(n, dice.randint(1, 30), dice.randint(1, 4), whole=dice.random() < 0.2) for n in range(5)]
        scheduler.set_requests(RequestUpdate(items, dice.sample(range(5), 5)))
        rows = {n: [] for n in range(5)}
        while list(scheduler.assign(range(4))) or any(scheduler.queues.values()):
            worker = dice.choice([worker for worker, queue in scheduler.queues.items() if queue])
            task = scheduler.queues[worker][0]
            if dice.random() < 0.3:
                scheduler.lose_worker(worker, dice.randrange(task.start, task.stop), "")
            else:
                rows[task.item.id] += range(task.start, task.stop)
                scheduler.finish(worker, TaskReport(b"", dice.random() / 50, dice.random() < 0.5))
        finished = scheduler.take_finished()
        assert sorted(done.id for done in finished) == list(range(5))
        for done in finished:
            lost = [failed.row for failed in done.failed_rows]
            assert NO_ROW not in lost
            if not (items[done.id].whole and lost):
                assert sorted(rows[done.id] + lost) == list(range(items[done.id].rows))


def test_many_workers_that_end_at_once_use_up_no_tries():
    for end in (Scheduler.requeue, lambda scheduler, worker: scheduler.lose_worker(worker, NO_ROW, "killed")):
        scheduler = Scheduler()
        scheduler.set_requests(RequestUpdate([item(0, workers=8)], [0]))
        list(scheduler.assign(range(8)))
        for worker in range(8):
            end(scheduler, worker)
        assert sorted(task.start for _, task in drain(scheduler, range(8))) == list(range(8))
        assert scheduler.take_finished()[0].failed_rows == []


def test_a_worker_is_sent_the_inputs_of_its_own_rows_alone():
    scheduler = Scheduler()
    scheduler.set_requests(RequestUpdate([item(0, 100, row_inputs=bytes(range(200)))], [0]))
    for _, task in drain(scheduler, [0, 1]):
        assert Task.from_message(task.to_message()).item.row_inputs == bytes(range(2 * task.start, 2 * task.stop))


@pytest.mark.parametrize(("rows", "seconds", "longest"), [(256, 0.0001, 16), (8, 0.0001, 1), (256, 1.0, 1)])
def test_many_workers_get_longer_tasks_for_look_ahead_and_all_stay_busy(rows, seconds, longest):
    scheduler = Scheduler()
    scheduler.set_requests(RequestUpdate([item(9, 1)], [9]))
    drain(scheduler, [0], seconds)
    scheduler.set_requests(RequestUpdate([item(n, rows, workers=64) for n in range(9)], list(range(9))))
    assert {worker for worker, _ in scheduler.assign(range(64))} == set(range(64))
    tasks = [task for _, task in drain(scheduler, range(64), seconds * 4)]
    assert max(task.stop - task.start for task in tasks) == longest
    assert sum(task.item.id == 0 for task in tasks) >= min(rows, 64)
