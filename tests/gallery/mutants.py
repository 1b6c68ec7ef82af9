"""A right router in torch, and seeded mutants of it: `mutants.py:route?seed=7`.

Each mutant changes one thing, at every batch size or only at some. It knows which diagnoses are true of it.
"""

import functools
import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import routerlab

# Each change, the values that it may take, and a part of each sentence that would be true of it.
CHANGES = {
    # A changed constant.
    "weights times": ((0.5, 0.9, 0.999, 1.001, 1.005, 1.02, 2.0), ("Every weight is", "scale twice", "scale out")),
    "logits times": ((0.5, 0.99, 1.001, 1.4427), ()),
    "epsilon": ((1e-20, 1e-9, 1e-6, 1e-4), ("an epsilon of",)),
    "bias times": ((-1.0, 0.5, 2.0), ("adds the bias twice",)),
    "selection bias times": ((-1.0, 0.5, 2.0), ()),
    "groups filled with": ((0.0, 0.5), ("groups with 0",)),
    "scores plus": ((1e-3, 0.1), ()),
    # An index off by one.
    "bias rolled": ((1, -1), ()),
    "selection bias rolled": ((1, -1), ()),
    "ids plus": ((1, -1), ()),
    "weights from id plus": ((1, -1), ()),
    "weights rolled": ((1,), ()),
    "rows rolled": ((1,), ()),
    "ranks from": ((1,), ()),
    "groups kept plus": ((1, -1), ()),
    "expert left out": ((0, 5, -2, -1), ("never looks at the experts from 15 up",)),
    # A dropped term.
    "column left out": ((0, 17, -2, -1), ("drops the last 1 column",)),
    "no bias": ((True,), ("drops the bias",)),
    "no selection bias": ((True,), ("ignores the selection bias",)),
    "no group cut": ((True,), ("keeps every group",)),
    "no renormalising": ((True,), ("does not renormalise",)),
    "no scale": ((True,), ("leaves the scale out", "Every weight is")),
    "no expert scale": ((True,), ("ignores the expert scales",)),
    "last term of the sum left out": ((True,), ()),
}
# Of those that are true only at one of the change's values.
TRUE_ONLY_AT = {"bias times": 2.0, "expert left out": -1, "column left out": -1}


@dataclass(frozen=True)
class Mutant:
    change: str = ""
    value: float = 0
    first_size: int = 1  # at which the change holds
    form: str = "route"

    @property
    def true_causes(self):
        return CHANGES[self.change][1] if TRUE_ONLY_AT.get(self.change, self.value) == self.value else ()


@functools.cache
def mutant_of(seed):
    draw = random.Random(seed)
    change = draw.choice(list(CHANGES))
    first_size = draw.choice((1, 1, draw.randint(2, 300), draw.randint(300, 8000)))
    return Mutant(change, draw.choice(CHANGES[change][0]), first_size, draw.choice(("route", "two_outputs", "gate")))


def logits_of(x, router, get):
    x = x.float()
    if get("column left out") is not None:
        x = x.clone()
        x[:, get("column left out")] = 0
    logits = x @ router.weight.float().T
    if router.bias is None or get("no bias"):
        return logits
    return logits + router.bias.float().roll(get("bias rolled", 0)) * get("bias times", 1)


def choose(logits, scores, router, get):
    cuts_groups = router.top_groups < router.groups
    ranking = scores if router.selection_bias is not None or cuts_groups else logits
    if router.selection_bias is not None and not get("no selection bias"):
        bias = router.selection_bias.roll(get("selection bias rolled", 0))
        ranking = ranking + bias * get("selection bias times", 1)
    if cuts_groups and not get("no group cut"):
        groups = ranking.unflatten(1, (router.groups, -1))
        merit = groups.topk(2 if router.group_score == "top2sum" else 1).values.sum(2)
        kept = merit.topk(router.top_groups + get("groups kept plus", 0)).indices
        is_kept = F.one_hot(kept, router.groups).any(1)
        ranking = groups.where(is_kept[..., None], get("groups filled with", -torch.inf)).flatten(1)
    if get("expert left out") is not None:
        ranking = ranking.clone()
        ranking[:, get("expert left out")] = -torch.inf
    first = get("ranks from", 0)
    return ranking.topk(router.top_k + first).indices[:, first:]


def gate_of(logits, router, get):
    logits = logits.float() * get("logits times", 1)
    scoring = {"softmax": lambda z: z.softmax(1), "sigmoid": torch.sigmoid}.get(router.scoring)
    scores = (scoring(logits) if scoring else F.softplus(logits).sqrt()) + get("scores plus", 0)
    ids = choose(logits, scores, router, get)
    weights = scores.gather(1, (ids + get("weights from id plus", 0)) % router.experts)
    if router.renormalize and not get("no renormalising"):
        terms = weights[:, :-1] if get("last term of the sum left out") else weights
        total = terms.sum(1, keepdim=True) + get("epsilon", router.epsilon)
        weights = weights / total.where(total != 0, 1)
    if router.expert_scale is not None and not get("no expert scale"):
        weights = weights * router.expert_scale[ids]
    weights = weights * (1 if get("no scale") else router.scale) * get("weights times", 1)
    weights = weights.roll(get("weights rolled", 0), 1)
    return weights.roll(get("rows rolled", 0), 0), (ids + get("ids plus", 0)) % router.experts


def changes_at(mutant, batch_size):
    return ({mutant.change: mutant.value} if batch_size >= mutant.first_size else {}).get


def run(mutant, x, router):
    get = changes_at(mutant, len(x))
    logits = logits_of(x, router, {}.get if mutant.form == "gate" else get)
    return logits, *gate_of(logits, router, get)


on_cpu = routerlab.tier(device="cpu")


@on_cpu
def route(x, router, seed):
    return run(mutant_of(seed), x, router)


@on_cpu
def two_outputs(x, router, seed):
    return run(mutant_of(seed), x, router)[1:]


@on_cpu
def gate(logits, router, seed):
    return gate_of(logits, router, changes_at(mutant_of(seed), len(logits)))
