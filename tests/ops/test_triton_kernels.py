"""The Triton kernels in the interpreter, which needs no GPU. Other tests run them compiled on a GPU."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

SCRIPT = """
import torch
from dgl_infomax.ops.triton_kernels import PReLUFunction, multiply_csr

torch.manual_seed(0)
for width, density in ((1, 0.5), (100, 0.02), (136, 0.5)):
    dense, x = torch.rand(9, 40) * (torch.rand(9, 40) < density), torch.randn(40, width)
    csr = dense.to_sparse_csr()
    padded = torch.nn.functional.pad(x, (0, -width % 8), value=torch.nan)[:, :width]
    for table in (x, padded, x.T.contiguous().T):
        product = multiply_csr(csr.crow_indices(), csr.col_indices(), csr.values(), table)
        torch.testing.assert_close(product, dense @ x)

x, slope = torch.randn(520, 8, requires_grad=True), torch.tensor([-0.3], requires_grad=True)
outputs = PReLUFunction.apply(x, slope), x.prelu(slope)
results = [(y, *torch.autograd.grad(y.sin().sum(), (x, slope))) for y in outputs]
torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
"""


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_interpreted_kernels_equal_torch():
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
