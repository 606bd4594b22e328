"""The best few faces of each picture."""

import torch
from torch import Tensor


def best_rows(image_index: Tensor, merit: Tensor, most: int) -> Tensor:
    """The rows of each picture's `most` faces of the highest (N,) `merit`, in their order. A negative merit is out."""
    order = merit.argsort(descending=True, stable=True)
    pictures, by_picture = image_index[order].sort(stable=True)
    ranks = torch.arange(len(order), device=order.device) - torch.searchsorted(pictures, pictures)
    wanted = torch.empty_like(merit, dtype=torch.bool).index_copy_(0, order[by_picture], ranks < most)
    return (wanted & (merit >= 0)).nonzero()[:, 0]
