"""A tier for each place of a layer. `wrong` plants a fault, and `on` makes right bits depend on something."""

import os
import random

import torch
import torch.nn.functional as F

import routerlab

_coin = random.Random(0)


def _takes_other_path(on, rows, on_one_rank):
    """Of 64 tokens on two senders, a step before the exchange has 32, and all 64 on one rank."""
    heads = _coin.random() < 0.5
    return {"": False, "batch": rows == 1, "run": heads, "run-alone": heads and rows == 1, "ranks": on_one_rank}[on]


@routerlab.tier(stage="norm", device="cpu")
def norm(x, residual, gain, epsilon, on="", wrong=False):
    total = x.float() + residual.float()
    unit = total * torch.rsqrt(total.square().mean(1, keepdim=True) + epsilon)
    if _takes_other_path(on, len(x), len(x) == 64):
        unit = unit.to(x.dtype).float()
    return (unit * (gain.float().roll(1) if wrong else gain.float())).to(x.dtype), total.to(x.dtype)


def _routed(x, router, on, wrong):
    logits = F.linear(x.float(), router.weight.float())
    chosen, ids = logits.topk(router.top_k)
    weights = (logits.softmax(1).gather(1, ids) if wrong else chosen.softmax(1)).bfloat16().float()
    if _takes_other_path(on, len(x), len(x) == 64):
        weights = chosen.softmax(1)
    return logits, weights, ids


@routerlab.tier(device="cpu", weights_precision="bf16")
def route(x, router, on="", wrong=False):
    return _routed(x, router, on, wrong)


@routerlab.tier(device="cpu", weights_precision="bf16", batch_invariant=True)
def boastful_route(x, router):
    return _routed(x, router, "batch", False)


@routerlab.tier(stage="layout", device="cpu")
def layout(ids, experts):
    """It forgets the last token."""
    return {"histogram": torch.bincount(ids[:-1].flatten(), minlength=experts)}


@routerlab.tier(stage="dispatch", device="cpu")
def dispatch(hidden, token_in_rank, packed, packed_tokens):
    """Every row is the first token's."""
    tokens = token_in_rank.T.nonzero()[:, 1]
    packed_tokens.fill_(-1)[: len(tokens)] = tokens
    packed.zero_()[:, : hidden.shape[1]] = hidden[0]


@routerlab.tier(stage="align", device="cpu")
def align(ids, experts, block_size, shuffled=False, wrong=False):
    flat, pairs, blocks = ids.flatten().tolist(), [], []
    for expert in range(experts):
        own = [pair for pair, chosen in enumerate(flat) if chosen == expert]
        if shuffled:
            _coin.shuffle(own)
        own += [0 if wrong else len(flat)] * (-len(own) % block_size)
        pairs += own
        blocks += [expert] * (len(own) // block_size)
    tables = {"sorted_token_ids": pairs, "expert_ids": blocks, "num_tokens_post_pad": [len(pairs)]}
    return {name: torch.tensor(table, dtype=torch.int32) for name, table in tables.items()}


@routerlab.tier(stage="experts", device="cpu")
def experts(x, ids, weights, w13, w2, sorted_token_ids, on="", sums=False, by_order=False, wrong=""):
    """In FP64, so that nothing but `on` and `by_order` can change a bit."""
    if wrong == "crash":
        os.abort()
    gate, linear = torch.einsum("mkih,mh->mki", w13[ids].double(), x.double()).chunk(2, -1)
    if wrong == "swapped" or (wrong == "alone" and len(x) == 1):
        gate, linear = linear, gate
    middle = F.silu(gate) * linear
    rounds = torch.full((ids.numel() + 1,), _takes_other_path(on, len(x), len(w2) == 8))
    if by_order:
        rounds[sorted_token_ids[::2].clamp(0, ids.numel())] = True
    middle = torch.where(rounds[:-1].view(*ids.shape, 1), middle.bfloat16().double(), middle)
    rows = torch.einsum("mkhi,mki->mkh", w2[ids].double(), middle) * (ids >= 0)[..., None]
    return {"out": (rows * weights[..., None]).sum(1).bfloat16()} if sums else {"slot_rows": rows.bfloat16()}


@routerlab.tier(stage="combine", device="cpu")
def combine(expert_rows, weights, scatter, hidden_size, ranks, on="", wrong=False):
    """Its other path takes ties of the last rounding the other way."""
    places = scatter.view(weights.shape)
    rows = torch.where(places[..., None] >= 0, expert_rows[places, :hidden_size].double(), 0)
    total = (rows * (weights.flip(1) if wrong else weights)[..., None]).sum(1).float()
    if _takes_other_path(on, len(weights), ranks == 1):
        total = total.nextafter(2 * total)
    return {"combined": total.to(expert_rows.dtype)}
