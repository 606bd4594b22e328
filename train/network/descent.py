"""Networks with batch normalisation, and the gradient descent that trains them."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ftalign.io.atomic import replacing
from ftalign.models.detector.convnet import ConvNet, Convolution, run_layers
from ftalign.training.random import Random

LEARNING_RATE, WEIGHT_DECAY, WARM_UP = 4e-3, 0.05, 200
NORM_MOMENTUM = 0.02
STEPS_A_CHECKPOINT = 1000


class LayerShape(NamedTuple):
    channels: int
    kernel: int
    stride: int
    padding: int


class Block(nn.Module):
    """The weight is a matrix, since Muon takes no other."""

    def __init__(self, inputs: int, shape: LayerShape, random: Random) -> None:
        super().__init__()
        terms, self.shape = inputs * shape.kernel**2, shape
        self.weight = nn.Parameter(random.normal(shape.channels, terms) / terms**0.5)
        self.norm = nn.BatchNorm2d(shape.channels, momentum=NORM_MOMENTUM, device=random.device)

    def kernels(self) -> Tensor:
        return self.weight.unflatten(1, (self.shape.kernel, self.shape.kernel, -1))

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(F.conv2d(maps, self.kernels().permute(0, 3, 1, 2), None, *self.shape[2:]))

    def folded(self) -> Convolution:
        norm = self.norm
        assert norm.running_var is not None and norm.running_mean is not None
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        return _rounded(
            self.kernels() * gain[:, None, None, None], norm.bias - norm.running_mean * gain, *self.shape[2:]
        )


def _rounded(weight: Tensor, bias: Tensor, stride: int, padding: int) -> Convolution:
    """Weights that half precision holds take half the room in a file."""
    return Convolution(weight.detach().half().float(), bias.detach().clone(), stride, padding)


class TrainableNet(nn.Module):
    """Gives a face's logit, and the x, y, log size and roll of its square."""

    def __init__(self, shapes: Sequence[LayerShape], first_logit: float, random: Random) -> None:
        super().__init__()
        inputs = [1, *(shape.channels for shape in shapes)]
        self.blocks = nn.ModuleList(Block(*pair, random) for pair in zip(inputs, shapes, strict=False))
        self.weight = nn.Parameter(0.01 * random.normal(5, 1, 1, inputs[-1]))
        self.bias = nn.Parameter(torch.tensor([first_logit, 0, 0, 0, 0], device=random.device))

    def forward(self, pixels: Tensor, occupied: Tensor | None = None) -> Tensor:
        def head(maps: Tensor) -> Tensor:
            return F.conv2d(maps, self.weight.permute(0, 3, 1, 2), self.bias)

        with torch.autocast(pixels.device.type, torch.bfloat16):
            return run_layers([*self.blocks, head], pixels, occupied).float()

    def folded(self) -> ConvNet:
        blocks = [block.folded() for block in self.blocks if isinstance(block, Block)]
        return ConvNet([*blocks, _rounded(self.weight, self.bias, 1, 0)])


def descend(
    network: nn.Module, loss_of: Callable[[Random], Tensor], steps: int, random: Random, checkpoint: Path
) -> None:
    """Each step draws its own random numbers, so a run goes on from its checkpoint as if unbroken."""
    matrices, others = (
        [value for value in network.parameters() if (value.ndim == 2) == flag] for flag in (True, False)
    )
    optimisers = [
        torch.optim.Muon(matrices, weight_decay=WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others),
    ]
    parts: list[nn.Module | torch.optim.Optimizer] = [network, *optimisers]
    first, losses = 0, []
    if checkpoint.exists():
        first, *states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    for step in range(first + 1, steps + 1):
        loss = loss_of(random.branch(step))
        loss.backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(step / WARM_UP, 1.01 - step / steps)
            optimiser.step()
            optimiser.zero_grad()
        losses.append(loss.detach())
        if step % STEPS_A_CHECKPOINT == 0 or step == steps:
            with replacing(checkpoint) as partial:
                torch.save([step, *(part.state_dict() for part in parts)], partial)
            print(f"{checkpoint.stem}: step {step} of {steps}, loss {torch.stack(losses).mean():.4f}", file=sys.stderr)
            losses.clear()
