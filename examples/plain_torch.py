"""A router in plain torch, on the GPU if there is one.

router-verify --tiers examples/plain_torch.py:route,examples/plain_torch.py:linear
"""

import torch
import torch.nn.functional as F

import routerlab


def linear(x: torch.Tensor, router: routerlab.Router) -> torch.Tensor:
    """Logits alone, with nothing declared. routerlab's own gate completes the route."""
    assert router.weight is not None
    return F.linear(x.float(), router.weight.float(), None if router.bias is None else router.bias.float())


@routerlab.tier(stage="route", declines=lambda case: None if case.router.is_plain_softmax else "plain softmax only")
def route(x: torch.Tensor, router: routerlab.Router) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    logits = linear(x, router)
    ids = logits.topk(router.top_k).indices
    weights = logits.softmax(dim=1).gather(1, ids)
    if router.renormalize:
        weights = weights / (weights.sum(dim=1, keepdim=True) + router.epsilon)
    return logits, weights * router.scale, ids
