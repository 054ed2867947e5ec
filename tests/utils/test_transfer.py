import torch

from dgl_infomax.utils import transfer
from dgl_infomax.utils.device import resolve_device


def test_rows_survive_a_round_trip_through_small_buffers(device, monkeypatch):
    monkeypatch.setattr(transfer, "_BUFFER_BYTES", 100)
    values = torch.arange(3000).view(-1, 3)
    on_device = transfer.copy_to_device(values, resolve_device(device), torch.int32)
    assert on_device.dtype == torch.int32 and on_device.device.type == device
    chunks = [chunk.clone() for chunk in transfer.iter_host_chunks([*on_device.split(333), values[:2].int()])]
    assert torch.equal(torch.cat(chunks), torch.cat([values, values[:2]]).int())
