"""The same work in stock DGL, PyG and plain torch."""

from pyg_compat import restore_jit_script

restore_jit_script()
