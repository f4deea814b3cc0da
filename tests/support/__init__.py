"""All that the tests share. Tests import from here, and never from each other."""

from lit_loaders._base.startup import long_lived_imports

with long_lived_imports():
    from tests.support.batches import error_between, evaluated, joined, module, same
    from tests.support.data import Draws, Hooked, Items, dicom, encoded, make_folder, make_food, photo, rendered
    from tests.support.downloads import CLASSES, build, check_labels, printed_calls
    from tests.support.native import deferred, differences, recorded_decodes, run_natively, without_pillow
    from tests.support.processes import (
        LOOPBACK,
        PROJECT,
        free_port,
        import_path,
        is_alive,
        python,
        python_ranks,
        start_python,
        start_ranks,
        supervisor_of,
        torchrun,
        wait_until,
        workers_of,
    )
    from tests.support.soak import SOAK, combinations
    from tests.support.stores import KINDS, files_of, hugging_face, write_lmdb, write_shards, write_tar, write_zip
    from tests.support.training import QUIET, OldRecorder, Recorder, saving, trainer

__all__ = [
    "CLASSES",
    "KINDS",
    "LOOPBACK",
    "PROJECT",
    "QUIET",
    "SOAK",
    "Draws",
    "Hooked",
    "Items",
    "OldRecorder",
    "Recorder",
    "build",
    "check_labels",
    "combinations",
    "deferred",
    "dicom",
    "differences",
    "encoded",
    "error_between",
    "evaluated",
    "files_of",
    "free_port",
    "hugging_face",
    "import_path",
    "is_alive",
    "joined",
    "make_folder",
    "make_food",
    "module",
    "photo",
    "printed_calls",
    "python",
    "python_ranks",
    "recorded_decodes",
    "rendered",
    "run_natively",
    "same",
    "saving",
    "start_python",
    "start_ranks",
    "supervisor_of",
    "torchrun",
    "trainer",
    "wait_until",
    "without_pillow",
    "workers_of",
    "write_lmdb",
    "write_shards",
    "write_tar",
    "write_zip",
]
