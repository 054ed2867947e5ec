"""A matrix whose column blocks are separate tables."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class ConcatenatedMatrix:
    """`torch.cat(blocks, dim=1)` without a copy. The (N, ·) `blocks` may differ in dtype and device."""

    blocks: tuple[Tensor, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), sum(block.shape[1] for block in self.blocks)

    @property
    def device(self) -> torch.device:
        """The CPU if it holds any block, and otherwise the device of all."""
        return min((block.device for block in self.blocks), key=lambda device: device.type != "cpu")

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)

    def __len__(self) -> int:
        return len(self.blocks[0])

    def __getitem__(self, rows: Tensor | slice) -> Self:
        if isinstance(rows, slice):
            return type(self)(tuple(block[rows] for block in self.blocks))
        return type(self)(tuple(block.index_select(0, rows.to(block.device)) for block in self.blocks))

    def to(self, device: torch.device) -> Self:
        return type(self)(tuple(block.to(device) for block in self.blocks))

    def to_dense(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return the matrix as one tensor on `device`."""
        output = torch.empty(self.shape, dtype=dtype, device=self.device)
        destinations = output.split([block.shape[1] for block in self.blocks], dim=1)
        for destination, block in zip(destinations, self.blocks, strict=True):
            destination.copy_(block)
        return output
