import gc
import os
import sys
from pathlib import Path

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
# Tests run side by side, and torch's spinning threads would slow each other down.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Without bytecode, each process that a test starts would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import pytest
from hydra.core.hydra_config import HydraConfig

from lit_loaders.cli import main


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own cache, working folder and environment."""
    before = dict(os.environ)
    os.environ["LIT_LOADERS_CACHE"] = str(tmp_path / "cache")
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    if sys.platform == "darwin":  # the tests expect channels-last images
        monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    gc.freeze()
    yield
    gc.collect()  # ends the pools that a Trainer's reference cycles hold
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def pets(tmp_path):
    """36 JPEGs in three class folders."""
    # xdist's controller reads this file too, and the workers would wait while it imported torch.
    from tests.support import make_folder

    return make_folder(tmp_path / "pets")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("LIT_LOADERS_TEST_DATA")
    if not folder:
        pytest.skip("LIT_LOADERS_TEST_DATA names no folder of real images")
    return Path(folder)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs lit-loaders in this process, checks its exit status, and gives what it printed."""

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["lit-loaders", *map(str, words)])
        found, printed = main.main(), capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status == 2 else printed.out

    yield run
    HydraConfig.instance().cfg = None


@pytest.fixture(params=["auto", "off"])
def with_and_without_kernel(request, monkeypatch):
    monkeypatch.setenv("LIT_LOADERS_KERNEL", request.param)


@pytest.fixture(autouse=True)
def few_processes(request, monkeypatch):
    if request.config.getoption("--few-processes") and request.path.name != "test_platforms.py":
        for starter in ("subprocess.Popen._execute_child", "multiprocessing.process.BaseProcess.start"):
            monkeypatch.setattr(starter, lambda *_: pytest.skip("starts a process"))


def pytest_addoption(parser):
    # Under Wine, each process takes half a minute to import torch.
    parser.addoption("--few-processes", action="store_true", help="start processes only in test_platforms.py")
    parser.addoption("--first-case", action="store_true", help="run only the first case of each parametrised test")


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--first-case"):
        first_cases = {}
        for item in items:
            first_cases.setdefault((item.path, item.originalname), item)
        items[:] = first_cases.values()
