"""Runs loaders in turn, each in a process group of its own that is frozen while another has the machine.

A contender freezes itself the moment its round ends. So its look-ahead neither fills up between rounds, nor takes
time from the next contender.
"""

import itertools
import multiprocessing
import os
import signal
import statistics
import time
from dataclasses import dataclass, field

WORKERS = 2
BATCH = 64


@dataclass
class Result:
    rates: list = field(default_factory=list)
    main_cpu: list = field(default_factory=list)

    @property
    def rate(self):
        return statistics.median(self.rates)

    def over(self, other):
        """The median of the ratios within rounds, and their quartiles."""
        low, middle, high = statistics.quantiles([a / b for a, b in zip(self.rates, other.rates, strict=True)], n=4)
        return middle, low, high


def _contend(connection, make, seconds):
    os.setsid()
    loader = make()
    sizes = (len(batch[1]) for _ in itertools.count() for batch in loader)
    while True:
        list(itertools.islice(sizes, WORKERS))
        images, began, cpu = 0, time.perf_counter(), time.process_time()
        while time.perf_counter() - began < seconds:
            # Whole cycles of workers, since a DataLoader delivers in bursts of that many.
            images += sum(itertools.islice(sizes, WORKERS))
        connection.send((images / (time.perf_counter() - began), (time.process_time() - cpu) / images))
        os.killpg(0, signal.SIGSTOP)


def race(contenders, rounds, seconds=1.5):
    """`contenders` maps names to functions that make a loader. The first two rounds warm up."""
    context, running = multiprocessing.get_context("fork"), {}
    results = {name: Result() for name in contenders}
    try:
        for number in range(-2, rounds):
            for name in list(contenders)[:: 1 if number % 2 else -1]:
                if name in running:
                    os.killpg(running[name][0].pid, signal.SIGCONT)
                else:
                    ours, theirs = context.Pipe()
                    running[name] = context.Process(target=_contend, args=(theirs, contenders[name], seconds)), ours
                    running[name][0].start()
                    theirs.close()
                rate, cpu = running[name][1].recv()
                os.waitid(os.P_PID, running[name][0].pid, os.WSTOPPED)
                if number >= 0:
                    results[name].rates.append(rate)
                    results[name].main_cpu.append(cpu)
    finally:
        for process, _ in running.values():
            if process.is_alive():
                os.killpg(process.pid, signal.SIGKILL)
            process.join()
    return results


def show(title, results, baselines):
    baselines = [name for name in baselines if name in results]
    print(f"\n## {title}\n")
    print("| loader | images/s | " + "".join(f"over {name} | " for name in baselines) + "main CPU us/image |")
    print("|---" * (len(baselines) + 3) + "|")
    for name, result in results.items():
        ratios = "".join("{:.2f} ({:.2f}-{:.2f}) | ".format(*result.over(results[other])) for other in baselines)
        print(f"| {name} | {result.rate:.0f} | {ratios}{statistics.median(result.main_cpu) * 1e6:.0f} |", flush=True)


def in_child(function):
    """Runs set-up that would leave threads, which must not be forked into the contenders."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=lambda: theirs.send(function()))
    process.start()
    theirs.close()
    result = ours.recv()
    process.join()
    return result
