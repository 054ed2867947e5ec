import os
import subprocess
import sys
from pathlib import Path

RUN = Path(__file__).parents[1] / "released/version-1/dgi"


def test_closed_stdout_pipe_causes_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "dgl_infomax", "neighbors", str(RUN), "n1"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, "")
