"""Right kernels with the declarations and arguments that the gallery's styles lack, for the emitted tests."""

import torch

from routerlab import GateOut, tier


def _gate(logits, router):
    scores, ids = logits.float().softmax(1).topk(router.top_k)
    weights = scores / scores.sum(1, keepdim=True) if router.renormalize else scores
    return GateOut(weights if router.expert_scale is None else weights * router.expert_scale[ids], ids)


@tier(packed=True, logits_dtype="bf16", min_tokens=5, max_tokens=20)
def packed(logits, router):
    weights, ids = _gate(logits, router)
    return ids.int() << 16 | weights.bfloat16().view(torch.int16).int()


@tier(declines=lambda case: "odd" if case.tokens % 2 else None)
def counted(logits, router, valid_tokens=None):
    assert len(logits) % 2 == 0
    weights, ids = _gate(logits, router)
    if valid_tokens is not None:
        ids[int(valid_tokens) :] = -1
    return weights, ids


@tier(stage="logits", logits_dtype="bf16", rounds_before_bias=True)
def rounds_twice(x, router, out):
    torch.add((x.float() @ router.weight.float().T).bfloat16(), router.bias, out=out.logits)


@tier(device="cuda", min_tokens=1)
def tensor_cores(x, router):
    return torch.mm(x, router.weight.T, out_dtype=torch.float32)
