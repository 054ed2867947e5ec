"""Detection of corrupted files."""

import mmap
import random
import shutil

import pytest
import torch
import xxhash

import dgl_infomax as di
from dgl_infomax.training import serialization
from dgl_infomax.utils import digests


def flip_bit(path, offset, bit=1):
    content = bytearray(path.read_bytes())
    content[offset] ^= bit
    path.write_bytes(content)


def test_torch_file_with_flipped_bit_loads_unchanged_or_raises(tmp_path):
    path, weights, rejected_count = tmp_path / "model.pt", torch.arange(8.0), 0
    serialization.save(path, "model", {"weights": weights})
    content = path.read_bytes()
    index = content.index(b"PK\x01\x02")
    for offset in (*range(0, index, 8), *range(index, len(content))):
        flip_bit(path, offset, 16)
        try:
            assert torch.equal(serialization.load(path, "model")["weights"], weights)
        except di.InputError:
            rejected_count += 1
        flip_bit(path, offset, 16)
    assert rejected_count > 30


def test_load_detects_corruption_in_every_store_file(tmp_path):
    di.prepare("synthetic:small", tmp_path / "intact")
    for name in (path.name for path in (tmp_path / "intact").iterdir()):
        path = shutil.copytree(tmp_path / "intact", tmp_path / name) / name
        flip_bit(path, path.read_bytes().index(b"small") if name == "store.json" else -16)
        with pytest.raises(di.InputError, match="damaged"):
            di.load(path.parent)


def test_is_intact_rehashes_large_file_only_after_change(tmp_path, monkeypatch):
    path, reads, hash_file = tmp_path / "x", [], digests.hash_file
    path.write_text("some bytes")
    recorded = hash_file(path)
    monkeypatch.setattr(digests, "ALWAYS_READ_BYTES", 0)
    monkeypatch.setattr(digests, "hash_file", lambda path: reads.append(path) or hash_file(path))
    assert [digests.is_intact(path, recorded) for _ in range(3)] == [True] * 3
    assert len(reads) == 1
    path.write_text("other bytes")
    assert [digests.is_intact(path, recorded) for _ in range(2)] == [False] * 2


def test_run_warns_about_modified_embeddings(tmp_path, caplog):
    run = di.embed_source("synthetic:small", tmp_path / "run", di.DGI(dim=4, max_steps=1, progress=False))
    assert len(run.embeddings) == 2_000
    assert "has changed" not in caplog.text
    flip_bit(run.path / "embeddings.npy", 999)
    assert len(di.Run(run.path).embeddings) == 2_000
    assert "embeddings.npy has changed" in caplog.text


@pytest.mark.parametrize("extra_bytes", [-1, 0, 1])
@pytest.mark.parametrize("window_count", [0, 1, 3])
def test_hash_file_equals_digest_of_content(tmp_path, monkeypatch, window_count, extra_bytes):
    monkeypatch.setattr(digests, "_WINDOW_BYTES", mmap.ALLOCATIONGRANULARITY)
    content = random.Random(0).randbytes(max(window_count * mmap.ALLOCATIONGRANULARITY + extra_bytes, 0))
    (tmp_path / "x").write_bytes(content)
    assert digests.hash_file(tmp_path / "x") == xxhash.xxh3_64_hexdigest(content)
