"""Bundle DGL in the wheel. The metadata is in setup.cfg.

DGL has no wheel for Python 3.13 or later, so pip cannot resolve it as a requirement. Its library links to
neither Python nor torch and is called through ctypes, so the cp311 wheel runs unchanged on later versions.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar
from zipfile import ZipFile

from setuptools import Command, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build
from setuptools.errors import ExecError, PlatformError

# Installed beside the package, where dgl_infomax/utils/dgl_compat.py finds it.
BUNDLE_DIRECTORY = "dgl_infomax_bundle"
BUNDLE_VARIABLE = "DGL_INFOMAX_BUNDLE_DGL"
# Platform tag: the version and SHA-256 of DGL's cp311 wheel. Windows has no 1.1.3.
DGL_WHEELS = {
    "manylinux1_x86_64": ("1.1.3", "3fa4dde6e07768a2ca73f04fb8d3e585513f74987be911c4c1e97b94fedfcbe0"),
    "manylinux2014_aarch64": ("1.1.3", "a8930e9de0d9cc38dc2b9c6d96023c2ce59fc5ee08e9bca028bb04f0e622244e"),
    "macosx_11_0_arm64": ("1.1.3", "dfc13441376b47de7c7bba243bc3edfbcbe78e72c4d4d9cdb502b86d4db41ee4"),
    "macosx_11_0_x86_64": ("1.1.3", "4ec1292af37adc3d357290067789fa37b7acaaaf9b3ade6b183e10641c29ecd3"),
    "win_amd64": ("1.1.2", "98f2f1e189500d6e2c44e71aaa5e2a4efef8f36c0241c8d7c3c2271c3d72226b"),
}


def is_bundling_enabled() -> bool:
    return os.environ.get(BUNDLE_VARIABLE) != "0"


def get_platform_tag() -> str:
    """Return the key of `DGL_WHEELS` that this interpreter can load."""
    from packaging.tags import platform_tags  # not installed yet when the build requirements are collected

    supported_tags = list(platform_tags())
    if tag := next((tag for tag in supported_tags if tag in DGL_WHEELS), None):
        return tag
    raise PlatformError(
        f"DGL has no binary for {sysconfig.get_platform()} ({supported_tags[-1]}); expected a platform "
        f"compatible with one of {', '.join(DGL_WHEELS)}. Build and install DGL from source, then install "
        f"dgl_infomax with {BUNDLE_VARIABLE}=0."
    )


def download_dgl(directory: Path) -> Path:
    """Download the pinned wheel into `directory` from pip's configured index, and return its path."""
    tag = get_platform_tag()
    version, sha256 = DGL_WHEELS[tag]
    requirements = directory / "requirements.txt"
    requirements.write_text(f"dgl=={version} --hash=sha256:{sha256}\n")
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    command += ["--python-version=3.11", "--implementation=cp", "--abi=cp311", f"--platform={tag}"]
    if subprocess.run([*command, "--require-hashes", "-r", requirements, "--dest", directory]).returncode:
        raise ExecError(
            f"pip could not download dgl-{version}-cp311-cp311-{tag}.whl with SHA-256 {sha256}; its error is "
            "above. Without an index, set PIP_NO_INDEX=1 and PIP_FIND_LINKS to a directory with that file."
        )
    return next(directory.glob("*.whl"))


class BundleDGL(Command):
    """Unpack DGL into the build directory, or into the source tree for an editable install.

    This is not a `build_py` subclass, because an editable install turns the errors of one into warnings.
    """

    def initialize_options(self) -> None:
        self.build_lib, self.editable_mode = None, False

    def finalize_options(self) -> None:
        self.set_undefined_options("build_py", ("build_lib", "build_lib"))

    def run(self) -> None:
        bundle = Path("." if self.editable_mode else self.build_lib, BUNDLE_DIRECTORY)
        if not is_bundling_enabled():
            shutil.rmtree(bundle, ignore_errors=True)
            return
        with TemporaryDirectory() as directory, ZipFile(download_dgl(Path(directory))) as wheel:
            shutil.rmtree(bundle, ignore_errors=True)
            wheel.extractall(bundle)
        # DGL's wheel omits its license, Apache-2.0. `packaging` distributes the same standard text.
        license_file = next(file for file in files("packaging") if file.name == "LICENSE.APACHE")
        shutil.copyfile(license_file.locate(), bundle / "LICENSE")


class Build(build):
    sub_commands: ClassVar = [*build.sub_commands, ("bundle_dgl", None)]


class PlatformWheel(bdist_wheel):
    """A wheel for any Python version, on the platform of the bundled library."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", get_platform_tag() if is_bundling_enabled() else "any"


if __name__ == "__main__":
    setup(cmdclass={"build": Build, "bundle_dgl": BundleDGL, "bdist_wheel": PlatformWheel})
