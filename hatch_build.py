"""The build hook that compiles the pixel kernel. Where that fails, the wheel is pure Python, and still works."""

import os
import platform
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

KERNEL_FOLDER = Path(__file__).parent / "lit_loaders" / "kernel"
# The marker lists the platforms for which Zig publishes wheels. To ask for one elsewhere would fail the installation.
ZIG_REQUIREMENT = "ziglang>=0.13; platform_machine in 'x86_64 AMD64 aarch64 arm64 ARM64'"
OLDEST_MACOS = "11.0"

# The package is not installed yet, so its build.py is run by its path.
kernel_build = SimpleNamespace(**runpy.run_path(str(KERNEL_FOLDER / "build.py")))


def platform_tag():
    """The tag of the systems that can load libraries which were compiled here."""
    if sys.platform == "darwin":
        # Python's own tag may say universal2, but the kernel is built for one architecture.
        major, minor, *_ = [*os.environ["MACOSX_DEPLOYMENT_TARGET"].split("."), "0"]
        return f"macosx_{major}_{minor if major == '10' else 0}_{platform.machine()}"
    tags = list(platform_tags())
    # The kernel needs only the C library, so this system's manylinux or musllinux tag is true of it.
    return next((tag for tag in tags if not tag.startswith("linux_")), tags[0])


class KernelHook(BuildHookInterface):
    """Compiles the kernel into the wheel, or beside its source for an editable install."""

    _temporary_folder = None

    def dependencies(self):
        """Asks for Zig's C compiler if the system has none."""
        if kernel_build.system_compiler():
            return []
        return [ZIG_REQUIREMENT]

    def initialize(self, version, build_data):
        os.environ.setdefault("MACOSX_DEPLOYMENT_TARGET", OLDEST_MACOS)  # the compiler reads this too
        if version == "editable":
            self._temporary_folder = None
            self._compile_into(KERNEL_FOLDER)
            return

        self._temporary_folder = Path(tempfile.mkdtemp())
        libraries = self._compile_into(self._temporary_folder)
        if not libraries:
            return
        for library in libraries:
            build_data["force_include"][str(library)] = f"lit_loaders/kernel/{library.name}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag()}"  # ctypes loads the libraries, so one wheel serves every Python

    def finalize(self, version, build_data, artifact_path):
        if self._temporary_folder is not None:
            shutil.rmtree(self._temporary_folder)

    def _compile_into(self, folder):
        """Returns the compiled libraries. If the build fails, it warns and returns none."""
        try:
            return kernel_build.build(folder)
        except (kernel_build.BuildError, OSError) as error:
            self.app.display_warning(f"lit-loaders will be slower, without its native kernel. {error}")
            return []
