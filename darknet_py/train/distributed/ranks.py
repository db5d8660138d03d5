"""Communication between the processes of one run. A single process never communicates."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from darknet_py.errors import DarknetError, excerpt

Item = TypeVar("Item")

_TIMEOUT = timedelta(hours=1)  # another process may be compiling, or scoring earlier weights
_GPU_TIMEOUT = timedelta(minutes=5)


class LostContact(DarknetError):
    """Another process of the run has gone."""


@dataclass
class Ranks:
    """This process's place among a run's processes. Rank 0 leads: it reports and writes files."""

    rank: int = 0
    size: int = 1
    _tensor_group: Any = None

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    @contextmanager
    def joined(self, device: torch.device, store: Any = None) -> Iterator[None]:
        """Connects the processes, through `store` or else by torchrun's variables.

        `device` must be the current one. All of the processes must leave this block together,
        unless one leaves it by an exception.
        """
        # Small numbers go through gloo, which unlike NCCL notices a dead process at once.
        with _noticing_lost_contact():
            dist.init_process_group("gloo", None, _TIMEOUT, self.size, self.rank, store)
        try:
            if device.type == "cuda" and dist.is_nccl_available():
                self._tensor_group = dist.new_group(backend="nccl", timeout=_GPU_TIMEOUT)
                # NCCL takes its memory at its first use, and later there may be none left.
                dist.all_reduce(torch.zeros(1, device=device), group=self._tensor_group)
            yield
        except BaseException:
            # NCCL's orderly shutdown waits for all processes, and the others may never come.
            # A torch that lacks this method always aborts.
            if hasattr(self._tensor_group, "abort"):
                self._tensor_group.abort()
            raise
        finally:
            dist.destroy_process_group()

    def share_of(self, count: int) -> range:
        """This process's part of so many items. The parts follow each other by rank."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def totals(self, *numbers: float) -> list[float]:
        """Each number, summed over the processes."""
        summed = torch.tensor(numbers, dtype=torch.float64)
        if self.size > 1:
            with _noticing_lost_contact():
                dist.all_reduce(summed)
        return summed.tolist()

    def gathered(self, own: Item) -> list[Item]:
        """Every process's item, by rank."""
        everyone = [own] * self.size
        if self.size > 1:
            with _noticing_lost_contact():
                dist.all_gather_object(everyone, own)
        return everyone

    def average(self, tensor: Tensor) -> None:
        """Replace `tensor` by its mean over the processes."""
        if self.size > 1:
            with _noticing_lost_contact():
                dist.all_reduce(tensor, group=self._tensor_group)
            tensor /= self.size

    def broadcast(self, vectors: Sequence[Tensor]) -> None:
        """Give every process the leader's values of these 1-D tensors."""
        if self.size > 1 and vectors:
            joined = torch.cat(list(vectors))
            with _noticing_lost_contact():
                dist.broadcast(joined, 0, group=self._tensor_group)
            torch._foreach_copy_(list(vectors), joined.split([len(x) for x in vectors]))


ALONE = Ranks()


@contextmanager
def _noticing_lost_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = "another process of this run has ended or cannot be reached"
        raise LostContact(f"{cause}\n  torch says {excerpt(str(error).strip(), 300)}") from error
