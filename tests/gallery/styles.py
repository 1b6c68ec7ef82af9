"""Router tiers in the styles that engines and trainers write, and faults that are easy to miss or to misname."""

import torch
import torch.nn.functional as F

import routerlab

on_cpu = routerlab.tier(device="cpu")


def _logits(x, router):
    return F.linear(x.float(), router.weight.float(), None if router.bias is None else router.bias.float())


def _softmax_gate(logits, router):
    best, ids = logits.float().topk(router.top_k)
    return best.softmax(1), ids


def _sigmoid_gate(logits, router, divide, sigmoid=torch.sigmoid):
    scores = sigmoid(logits.float())
    ids = (scores + router.selection_bias).topk(router.top_k).indices
    chosen = scores.gather(1, ids)
    return chosen / divide(chosen.sum(1, keepdim=True)) * router.scale, ids


@on_cpu
def plain(x, router):
    logits = _logits(x, router)
    return logits, *_softmax_gate(logits, router)


@on_cpu
def ids_of_type(logits, router, name, is_padding=None):
    weights, ids = _softmax_gate(logits, router)
    if is_padding is not None:
        ids = ids.masked_fill(is_padding[:, None], -1)
    return weights, ids.to(getattr(torch, name))


@on_cpu
def dense(logits, router, form="map"):
    weights, ids = _softmax_gate(logits, router)
    chosen = F.one_hot(ids, router.experts).any(1)
    spread = torch.zeros(logits.shape).scatter(1, ids, weights)
    if form == "surplus":
        chosen[:, 0] = True
    if form == "short":
        chosen[:, 0] = False
        spread[:, 0] = 0
    if form == "stray":
        spread[:, 0] += 0.25 * ~chosen[:, 0]
    return spread, ids if form == "ids" else chosen


@on_cpu
def one_dimension(logits, router):
    best, ids = logits.float().max(1)
    return best.sigmoid(), ids


@on_cpu
def padded(logits, router, expert, weight, everywhere=False, is_padding=None):
    weights, ids = _softmax_gate(logits, router)
    if everywhere and len(ids):
        is_padding = torch.arange(len(ids)) == 0
    if is_padding is None:
        return weights, ids
    return weights.masked_fill(is_padding[:, None], weight), ids.masked_fill(is_padding[:, None], expert)


def _hidden_bf16(x, router):
    return _softmax_gate(_logits(x, router).bfloat16(), router)


hidden_bf16 = on_cpu(_hidden_bf16)
declared_bf16 = routerlab.tier(device="cpu", logits_precision="bf16")(_hidden_bf16)


def _own_epsilon(logits, router, value, clamps=False):
    return _sigmoid_gate(logits, router, lambda total: total.clamp(min=value) if clamps else total + value)


own_epsilon = on_cpu(_own_epsilon)
declared_epsilon = routerlab.tier(device="cpu", epsilon=1.19e-7)(_own_epsilon)


def _by_tanh(logits, router):
    return _sigmoid_gate(logits, router, lambda total: total + router.epsilon, lambda z: (z.div(2).tanh() + 1) / 2)


by_tanh = on_cpu(_by_tanh)
declared_tanh = routerlab.tier(device="cpu", tanh_sigmoid=True)(_by_tanh)


@on_cpu
def all_in_bf16(x, router, gain=1.0):
    logits = _logits(x, router).bfloat16()
    weights, ids = _softmax_gate(logits, router)
    return logits, (weights * gain).bfloat16(), ids


@on_cpu
def wrong_between(x, router, first, last):
    return _logits(x, router) * (not first <= len(x) <= last)


@on_cpu
def loses_ragged_tail(x, router, above):
    logits = _logits(x, router)
    if len(x) > above:
        logits[len(x) - len(x) % 64 :] = 0
    return logits


@on_cpu
def raises_from(x, router, first):
    if len(x) >= first:
        raise ValueError("the grid is too large")
    return _logits(x, router)


@on_cpu
def never_takes(logits, router, expert):
    return _softmax_gate(logits.index_fill(1, torch.tensor(expert), -1e4), router)


@routerlab.tier(device="cpu", shared_slots=1)
def halved_shared_slot(logits, router):
    weights, ids = _softmax_gate(logits, router)
    return F.pad(weights, (0, 1), value=0.5), F.pad(ids, (0, 1), value=router.experts)


@on_cpu
def narrow_store(logits, router):
    weights, ids = _softmax_gate(logits, router)
    words = F.pad(ids.int().flatten(), (0, ids.numel()))
    return weights, words.view(torch.int64).reshape(ids.shape) if len(ids) else ids


@on_cpu
def scores_for_logits(x, router):
    logits, weights, ids = plain(x, router)
    return logits.softmax(1), weights, ids


_copies = {}


@on_cpu
def caches_by_address(x, router):
    weight = _copies.setdefault(router.weight.data_ptr(), router.weight.float())
    return F.linear(x.float(), weight, router.bias.float())


@routerlab.tier(device="cpu", prepare=lambda router: router.weight.float())
def packs_in_prepare(x, router):
    return F.linear(x.float(), router.prepared, router.bias.float())


@on_cpu
def ranks_sigmoids(logits, router):
    return logits.float().sigmoid().topk(router.top_k)


@on_cpu
def varies(x, router):
    halves = (slice(0, 32), slice(32, None)) if len(x) > 16 else (slice(None),)
    return sum(x[:, part].float() @ router.weight[:, part].float().T for part in halves) + router.bias


_scratch = {}


@routerlab.tier(device="cuda", precision="fp32")
def shares_scratch(logits, router):
    if logits.shape not in _scratch:
        _scratch[logits.shape] = torch.empty_like(logits)
    scratch = _scratch[logits.shape].copy_(logits)
    torch.cuda._sleep(20_000)
    return _softmax_gate(scratch, router)


@routerlab.tier(device="cuda", precision="fp32")
def has_own_scratch(logits, router):
    return _softmax_gate(logits.clone(), router)


@on_cpu
def sorted_pairs(ids, weights, case, tables="gather", order="falling"):
    flat = ids.flatten().long()
    pairs = torch.arange(len(flat))
    bins = flat.clamp(min=0) if order == "unrouted first" else flat.where(flat >= 0, case.experts)
    listed = (bins * len(flat) + (-pairs if order in ("falling", "mixed") else pairs)).argsort()
    is_used = pairs < (flat >= 0).sum()
    scaled = (bins * len(flat) + pairs).argsort() if order == "mixed" else listed
    every = {
        "gather": listed.where(is_used, -1),
        "scatter": listed.argsort().where(flat >= 0, -1),
        "gate_scales": weights.flatten()[scaled].where(is_used, 0),
    }
    return {name: every[name] for name in tables.split("-")}


@routerlab.tier(device="cpu", declines=lambda case: None if case.placement == "contiguous" else "it needs runs")
def even_shares(ids, weights, case, refuses=False):
    if refuses and case.experts % case.ranks:
        raise ValueError("E must divide by R")
    rank = ids.long().div(max(case.experts // case.ranks, 1), rounding_mode="floor")
    return {"token_in_rank": (rank[..., None] == torch.arange(case.ranks)).any(1)}
