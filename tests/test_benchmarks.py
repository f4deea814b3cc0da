import re

import pytest
import tomli

from tests.support import PROJECT, python


@pytest.mark.slow
def test_the_gpu_benchmark_runs_shortened_on_the_cpu():
    sizes = ["--seconds=0.3", "--warm-up=1", "--files=64", "--batch-size=8", "--size=32", "--workers=1"]
    output = python("-m", "benchmarks.gpu", "--device=cpu", "--model=shufflenet_v2_x0_5", *sizes).stdout
    rows = re.findall(r"\| ([\w-]+) \| [1-9]\d* \| \d+% \|", output)
    assert rows == ["resident", "ours", "stock", "ours-recipe", "stock-recipe"]
    assert "Waiting" in output


@pytest.mark.slow
def test_the_gpu_check_needs_no_development_package_but_pytest():
    extras = tomli.loads((PROJECT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    modules = {re.match(r"[\w-]+", name)[0].replace("-", "_") for names in extras.values() for name in names}
    script = f"""
import sys, torchmetrics  # it imports scipy if that is installed
sys.modules.update(dict.fromkeys({modules - {"pytest", "pyyaml"}}))
import benchmarks.gpu, pytest, tests.support.fork_server
tests.support.fork_server.preload()
sys.exit(pytest.main(["tests/loading/test_cuda.py", "-k", "published"]))
"""
    output = python("-c", script, fresh=True, cwd=PROJECT, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).stdout
    assert "1 passed" in output
