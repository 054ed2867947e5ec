import os
import subprocess
import sys


def test_import_ogb_skips_pyg_and_leaves_the_users_own_import_intact(tmp_path):
    (tmp_path / "torch_geometric.py").write_text("raise AttributeError('incompatible torch')")
    code = """if True:
        import numpy as np, pytest
        from dgl_infomax.utils.backend import import_ogb
        evaluator = import_ogb("ogb.nodeproppred").Evaluator("ogbn-arxiv")
        assert evaluator.eval({"y_true": np.array([[0], [1]]), "y_pred": np.array([[0], [0]])}) == {"acc": 0.5}
        with pytest.raises(AttributeError, match="incompatible torch"):
            import ogb.nodeproppred
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
