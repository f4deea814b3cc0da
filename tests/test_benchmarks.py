import re

import pytest

from tests.support import python


@pytest.mark.slow
def test_the_gpu_benchmark_runs_shortened_on_the_cpu():
    sizes = ["--seconds=0.3", "--warm-up=1", "--files=64", "--batch-size=8", "--size=32", "--workers=1"]
    output = python("-m", "benchmarks.gpu", "--device=cpu", "--model=shufflenet_v2_x0_5", *sizes).stdout
    assert re.findall(r"\| (\w+) \| [1-9]\d* \| \d+% \|", output) == ["resident", "ours", "stock"]
    assert "Waiting" in output
