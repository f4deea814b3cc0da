"""The build hook that compiles the pixel kernel. Where that fails, the wheel is pure Python, and still works."""

import runpy
import shutil
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNEL = Path(__file__).parent / "lit_loaders" / "kernel"
# The platforms for which Zig publishes wheels. To ask for one elsewhere would fail the installation.
ZIG = "ziglang>=0.13; platform_machine in 'x86_64 AMD64 aarch64 arm64 ARM64'"

build = runpy.run_path(str(KERNEL / "build.py"))


class KernelHook(BuildHookInterface):
    _folder = None

    def dependencies(self):
        return [] if build["system_compiler"]() else [ZIG]

    def initialize(self, version, build_data):
        self._folder = None if version == "editable" else Path(tempfile.mkdtemp())
        try:
            libraries = build["build"](self._folder or KERNEL)
        except (build["BuildError"], OSError) as error:
            self.app.display_warning(f"lit-loaders will be slower, without its native kernel. {error}")
            return
        if self._folder:
            build_data["force_include"] |= {str(path): f"lit_loaders/kernel/{path.name}" for path in libraries}
            # ctypes loads the libraries, so one wheel serves every Python.
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version, build_data, artifact_path):
        if self._folder:
            shutil.rmtree(self._folder)
