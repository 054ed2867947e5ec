import pytest

from dgl_infomax.utils import memory
from dgl_infomax.utils.memory import allocate_matrix, retain_freed_memory


@pytest.fixture(autouse=True)
def small_threshold(monkeypatch):
    monkeypatch.setattr(memory, "_LARGE_BYTES", 64)


def test_a_freed_buffer_is_reused_only_after_its_last_view_is_deleted():
    with retain_freed_memory():
        if not memory._is_retaining:
            pytest.skip("the allocator is not glibc's default")
        view = allocate_matrix(8, 8).fill_(1)[:4]
        address = view.data_ptr()
        other = allocate_matrix(8, 8).fill_(2)
        assert other.data_ptr() != address and view.eq(1).all()
        del view
        assert len(memory._free_buffers) == 1
        assert allocate_matrix(8, 8).data_ptr() == address


def test_free_buffers_are_dropped_for_another_size_and_after_the_block():
    with retain_freed_memory():
        allocate_matrix(8, 8)
        larger = allocate_matrix(9, 8)
        assert not memory._free_buffers
        allocate_matrix(8, 8)
    del larger
    assert not memory._free_buffers
