"""An all_gather for batches of uneven size."""

import torch
import torch.distributed as dist

from lit_loaders._base.errors import UsageTypeError
from lit_loaders._base.options import Shard
from lit_loaders.loading.environment import is_distributed


def gather_rows(tensor: torch.Tensor, shard: Shard | None) -> torch.Tensor:
    """The rows of every shard, taken from each in turn, as the samples were dealt out.

    `shard` is the one that this rank has loaded. Under model parallelism several ranks have the same.
    """
    if not isinstance(tensor, torch.Tensor) or tensor.ndim == 0:
        raise UsageTypeError("gather takes a tensor with one row for each sample. For a mean, log with sync_dist=True.")
    if not is_distributed() or (shard is not None and shard.world_size == 1):
        return tensor
    device = tensor.device
    if dist.get_backend() == "nccl" and not tensor.is_cuda:
        device = torch.device("cuda", torch.cuda.current_device())

    shard_number = dist.get_rank() if shard is None else shard.rank
    sizes = _all_gather(torch.tensor([shard_number, len(tensor)], device=device))
    shard_numbers, lengths = sizes.T.tolist()
    padded = tensor.new_zeros((max(lengths), *tensor.shape[1:]), device=device)
    padded[: len(tensor)] = tensor.detach()

    ranks = [shard_numbers.index(number) for number in sorted(set(shard_numbers))]
    rows_by_position = _all_gather(padded)[ranks].transpose(0, 1)
    is_real = torch.arange(len(padded), device=device)[:, None] < sizes[ranks, 1]
    return rows_by_position[is_real].to(tensor.device)


def _all_gather(tensor: torch.Tensor) -> torch.Tensor:
    gathered = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(gathered, tensor)
    return torch.stack(gathered)
