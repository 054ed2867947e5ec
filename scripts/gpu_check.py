"""Confirm the docs on a GPU: run the CUDA tests, with torchrun over NCCL, and print the GPU table.

python scripts/gpu_check.py [--data-dir DATA]. Other arguments go to scripts/speed/compare.py.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
CASES = ["sampled-dgi/*", "sugrl-batch/*", "inference/*", "job-default/*", "neighbors/*"]


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit("gpu_check.py needs a GPU, and torch.cuda.is_available() is False.")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path[1:]])}
    # Only files that use a device, so that the other tests' libraries need not be installed.
    files = [
        path
        for path in ROOT.glob("tests/**/test_*.py")
        if re.search(rb"\bdevice[,)]|cuda", path.read_bytes())
    ]
    tests = [
        "-m",
        "pytest",
        "--quiet",
        "--continue-on-collection-errors",
        "-k",
        "cuda",
        "--numprocesses",
        "auto",
        "--maxprocesses",
        "8",
        *map(str, files),
    ]
    table = ["scripts/speed/compare.py", "--device", "cuda", "--cases", *CASES, *sys.argv[1:]]
    statuses = [
        subprocess.run(
            [sys.executable, *arguments], cwd=ROOT, env=environment | variables, check=False
        ).returncode
        for arguments, variables in ((tests, {"OMP_NUM_THREADS": "1"}), (table, {}))
    ]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
