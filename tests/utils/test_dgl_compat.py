import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dgl_infomax


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_dgl_whose_graphbolt_cannot_load_imports_after_the_package(tmp_path):
    files = {
        "dgl/__init__.py": "from . import graphbolt",
        "dgl/graphbolt.py": "raise FileNotFoundError",
        "outdated.py": "",
        "dgl-2.1.0.dist-info/METADATA": "Name: dgl\nVersion: 2.1.0\n",
    }
    write_files(tmp_path, files)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}

    def run_code(code):
        return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True).returncode

    assert run_code("import dgl") == 1
    assert (
        run_code("import sys, dgl_infomax; assert not {'dgl', 'numpy'} & set(sys.modules); import dgl") == 0
    )
    assert run_code("import dgl_infomax, dgl, outdated") == 1  # with it, OGB would send a request to PyPI


@pytest.mark.parametrize(
    ("user_files", "expected"),
    [
        ({}, "bundled"),
        ({"dgl/notes.txt": ""}, "bundled"),
        ({"dgl/__init__.py": "def get_origin(): return 'installed'"}, "installed"),
    ],
)
def test_installed_dgl_precedes_the_bundled_one_in_spawned_processes_too(tmp_path, user_files, expected):
    shutil.copytree(Path(dgl_infomax.__file__).parent, tmp_path / "dgl_infomax")
    write_files(tmp_path, {"dgl_infomax_bundle/dgl/__init__.py": "def get_origin(): return 'bundled'"})
    write_files(tmp_path, user_files)
    code = """if True:
        import concurrent.futures, multiprocessing
        import dgl_infomax, dgl
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(dgl.get_origin(), pool.submit(dgl.get_origin).result())
    """
    output = subprocess.check_output([sys.executable, "-S", "-E", "-B", "-c", code], cwd=tmp_path, text=True)
    assert output.split() == [expected, expected]
