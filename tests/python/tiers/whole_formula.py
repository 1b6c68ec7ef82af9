"""docs/routing.md in fp32 torch, with every option, and ways to call it or to get it wrong."""

import dataclasses

import torch

import routerlab

fp32 = routerlab.tier(precision="fp32", device="cpu")


def _mixer(y, router):
    weights, ids = [], []
    for _ in range(router.top_k):
        best, index = y.max(dim=1, keepdim=True)
        is_far = (best - y) / torch.maximum(y.abs(), best) > router.mixer_threshold
        weights.append(y.masked_fill(is_far, -torch.inf).softmax(dim=1).gather(1, index))
        ids.append(index)
        y = y.scatter(1, index, -torch.inf)
    return torch.cat(weights, dim=1), torch.cat(ids, dim=1)


def _ranked(values, router):
    ranked = router.experts - router.shared_experts
    groups = values[:, :ranked].unflatten(1, (router.groups, -1))
    allowed = torch.ones_like(groups, dtype=torch.bool)
    if router.top_groups < router.groups:
        terms = router.group_best or {"max": 1, "top2sum": 2}[router.group_score]
        places = groups.topk(terms).values.sum(dim=2).argsort(dim=1, descending=True).argsort(dim=1)
        allowed &= (places < router.top_groups)[:, :, None]
    if router.group_quota:
        allowed &= groups.argsort(dim=2, descending=True).argsort(dim=2) < router.group_quota
    ids = groups.masked_fill(~allowed, -torch.inf).flatten(1).topk(router.top_k - router.shared_experts).indices
    return torch.cat([ids, torch.arange(ranked, router.experts).expand(len(ids), -1)], dim=1)


def _logical(logits, router, token_ids, given_ids):
    y = logits.float().nan_to_num(0, 0, 0) * router.logit_scale
    if router.soft_cap:
        y = router.soft_cap * (y / router.soft_cap).tanh()
    if router.mixer_threshold:
        weights, ids = _mixer(y, router)
        return weights * router.scale, ids
    scoring = {"softmax": lambda: y.softmax(dim=1), "sigmoid": y.sigmoid}
    scores = scoring.get(router.scoring, lambda: torch.nn.functional.softplus(y).sqrt())()
    bias = torch.zeros(router.experts) if router.selection_bias is None else router.selection_bias
    is_image = torch.zeros(len(y), 1, dtype=torch.bool)
    if router.image_bias is not None:
        is_image = ((token_ids >= router.image_token_first) & (token_ids <= router.image_token_last))[:, None]
        bias = torch.where(is_image, router.image_bias, bias)
    ids = _ranked((y if router.bias_on_logits else scores) + bias, router)
    if router.hash_table is not None:
        ids = torch.where(is_image, ids, router.hash_table[token_ids])
    if given_ids is not None:
        ids = given_ids.long()
    weights = scores.gather(1, ids)
    if router.renormalize:
        total = (weights.sum(dim=1, keepdim=True) + router.epsilon).clamp(min=router.sum_floor)
        weights = weights / total.masked_fill(total == 0, 1)
    return weights * router.scale, ids


@fp32
def gate(logits, router, token_ids=None, given_ids=None, forget=None):
    """Picks a replica by the row's place, as vLLM does."""
    if forget == "given_ids":
        given_ids = None
    elif forget:
        router = dataclasses.replace(router, **{forget: getattr(routerlab.Router, forget)})
    weights, ids = _logical(logits, router, token_ids, given_ids)
    if router.replicas is not None:
        ids = router.replicas[ids, torch.arange(len(ids))[:, None] % (router.replicas >= 0).sum(dim=1)[ids]]
    return weights, ids


@fp32
def maps_twice(logits, router):
    weights, ids = gate(logits, router)
    return weights, router.replicas[ids, 0]


@routerlab.tier(packed=True, device="cpu")
def packed(logits, router, swap=False):
    weights, ids = gate(logits, router)
    bits = weights.bfloat16().view(torch.int16).int() & 0xFFFF
    return (bits << 16 | ids if swap else ids << 16 | bits).int()


@routerlab.tier(packed=True, device="cpu")
def not_packed(logits, router):
    return gate(logits, router)


@fp32
def counted(logits, router, valid_tokens=None, slack=0):
    weights, ids = gate(logits, router)
    if valid_tokens is None:
        return weights, ids
    return weights, ids.masked_fill(torch.arange(len(ids))[:, None] >= valid_tokens + slack, -1)
