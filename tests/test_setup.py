"""The build step that bundles DGL, on a generated wheel in a local directory."""

import hashlib
import os
import runpy
from pathlib import Path
from zipfile import ZipFile

import pytest
from setuptools import Distribution
from setuptools.errors import ExecError, PlatformError

from dgl_infomax.utils.dgl_compat import BUNDLE_DIRECTORY

TAG = "manylinux1_x86_64"


@pytest.fixture
def setup(tmp_path, monkeypatch):
    """The globals of setup.py, with a generated wheel pinned in place of DGL's."""
    wheel_path = tmp_path / f"dgl-1.1.3-cp311-cp311-{TAG}.whl"
    with ZipFile(wheel_path, "w") as wheel:
        wheel.writestr("dgl/__init__.py", "generated")
        wheel.writestr("dgl-1.1.3.dist-info/METADATA", "Metadata-Version: 2.1\nName: dgl\nVersion: 1.1.3\n")
        wheel.writestr("dgl-1.1.3.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: cp311-cp311-{TAG}\n")
    namespace = runpy.run_path(Path(__file__).parents[1] / "setup.py")
    namespace["DGL_WHEELS"][TAG] = ("1.1.3", hashlib.sha256(wheel_path.read_bytes()).hexdigest())
    monkeypatch.setattr("packaging.tags.platform_tags", lambda: ["linux_x86_64", TAG])
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", tmp_path.as_uri())
    monkeypatch.delenv("DGL_INFOMAX_BUNDLE_DGL", raising=False)
    monkeypatch.chdir(tmp_path)
    return namespace


def run_bundle_command(setup, editable=False):
    command = setup["BundleDGL"](Distribution())
    command.build_lib, command.editable_mode = "lib", editable
    command.run()
    return Path("." if editable else "lib", BUNDLE_DIRECTORY.name)


@pytest.mark.parametrize("editable", [False, True])
def test_bundle_contains_dgl_and_its_license(setup, editable):
    bundle = run_bundle_command(setup, editable)
    assert (bundle / "dgl" / "__init__.py").read_text() == "generated"
    assert (bundle / "LICENSE").read_text().split()[:4] == ["Apache", "License", "Version", "2.0,"]
    assert setup["PlatformWheel"](Distribution()).get_tag() == ("py3", "none", TAG)


def test_bundling_rejects_a_wheel_with_another_hash(setup, capfd):
    setup["DGL_WHEELS"][TAG] = ("1.1.3", "0" * 64)
    with pytest.raises(ExecError, match="SHA-256"):
        run_bundle_command(setup)
    assert "DO NOT MATCH THE HASHES" in capfd.readouterr().err
    assert not Path("lib").exists()


def test_unsupported_platform_fails_unless_bundling_is_disabled(setup, monkeypatch):
    monkeypatch.setattr("packaging.tags.platform_tags", lambda: ["musllinux_1_2_x86_64"])
    with pytest.raises(PlatformError, match=r"no binary .*musllinux_1_2_x86_64.*DGL_INFOMAX_BUNDLE_DGL=0"):
        run_bundle_command(setup)
    monkeypatch.setenv("DGL_INFOMAX_BUNDLE_DGL", "0")
    assert not run_bundle_command(setup).exists()
    assert setup["PlatformWheel"](Distribution()).get_tag() == ("py3", "none", "any")
