"""Make `import dgl` succeed without output, from the user's installation or else from the bundled one."""

import os
import sys
import warnings
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

BUNDLE_DIRECTORY = Path(__file__).resolve().parents[2] / "dgl_infomax_bundle"  # written by setup.py


class DGLImportHook:
    """A `sys.meta_path` entry that finds no module, and only prepares for DGL's import."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name != "dgl":
            return
        from importlib.metadata import PackageNotFoundError, version

        # Without this, DGL's first import prints a notice and writes ~/.dgl/config.json.
        os.environ.setdefault("DGLBACKEND", "pytorch")
        # Its docstrings have invalid escape sequences. Before Python 3.15, `module` is matched against the path.
        warnings.filterwarnings("ignore", category=SyntaxWarning, module=r"(.*[/\\])?dgl[./\\]")
        # DGL 2 imports OGB, which requests its latest version from PyPI if it can import this module.
        sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
        with suppress(PackageNotFoundError):  # a source build on the path
            # These releases import GraphBolt, which loads only beside the torch that it was built for.
            if version("dgl").startswith(("2.1.", "2.2.", "2.3.")):
                sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))


def enable_dgl_import() -> None:
    """Install the import hook, and add the bundled DGL to `sys.path` unless another is installed."""
    if "dgl" in sys.modules:
        return
    spec = find_spec("dgl")
    # A plain directory named dgl has no origin. Spawned processes inherit `sys.path` and the environment.
    if spec is None or spec.origin is None:
        sys.path.append(str(BUNDLE_DIRECTORY))
        os.environ.setdefault("DGLBACKEND", "pytorch")
    sys.meta_path.insert(0, DGLImportHook)
