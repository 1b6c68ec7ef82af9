"""The residual add and RMSNorm in torch, rightly and with one classic mistake.

router-verify --stage norm --tiers examples/norm_torch.py:norm,examples/norm_torch.py:forgets_epsilon
"""

import torch
from torch import Tensor


def norm(x: Tensor, residual: Tensor | None, gain: Tensor, epsilon: float, gain_offset: float, scale: float) -> None:
    """In place, as engines do it: `residual` becomes the sum, and `x` its norm."""
    total = (x if residual is None else residual.add_(x)).float()
    inverse_rms = torch.rsqrt(total.square().mean(-1, keepdim=True) + epsilon)
    x.copy_(total * inverse_rms * (gain_offset + gain.float()) * scale)


def forgets_epsilon(x: Tensor, residual: Tensor | None, gain: Tensor, gain_offset: float, scale: float) -> None:
    norm(x, residual, gain, 0.0, gain_offset, scale)  # near enough on most rows, but a row of zeros gives NaN
