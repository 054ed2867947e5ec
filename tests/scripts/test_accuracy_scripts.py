import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_accuracy_scripts_import():
    # In a subprocess, because their module `tables` would shadow PyTables for pandas.
    names = ", ".join(path.stem for path in (ROOT / "scripts/accuracy").glob("*.py"))
    code = f"import sys; sys.path.insert(0, 'scripts/accuracy'); import {names}"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
