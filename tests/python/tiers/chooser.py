"""A made-up engine on the CPU, whose choices show in its results."""

from pathlib import Path

import routerlab
from routerlab.peers.choice import Choice, Chooser


@routerlab.tier(stage="logits", declines=lambda case: case.tokens == 3 and "it takes no 3")
def small(x, router, out):
    out.copy_(x.double() @ router.weight.double().T)


@routerlab.tier(stage="logits", prepare=lambda router: router.weight.double())
def large(x, router, out):
    out.copy_(x.double() @ router.prepared.T)


@routerlab.tier(stage="logits")
def wrong(x, router, out):
    out.copy_(x.double() @ router.weight.double().T + 1)


@routerlab.tier(stage="gate", defers_scale=True)
def deferring(logits, router):
    best, ids = logits.float().topk(router.top_k)
    return best.softmax(-1), ids


@routerlab.tier(stage="gate")
def scaling(logits, router):
    weights, ids = deferring(logits, router)
    return weights * router.scale, ids


def _named(function):
    return f"{__file__}:{function.__name__}"


def _choose(router):
    first = ((_named(small), 4), (_named(large), None))
    return Choice(first, "bf16", _named(deferring)) if router.experts == 8 else Choice(first, "fp32", _named(scaling))


def _chooser(first, gate=f"{__file__}:scaling"):
    return Chooser("Toy", lambda _router: Choice(first, "fp32", gate), "cpu")


engine = Chooser("Toy", _choose, "cpu", versions={"toy": "2"}, warning="The installed Toy is another.")
wrong_from_5 = _chooser(((_named(small), 4), (_named(wrong), None)))
half_installed = _chooser(((f"{Path(__file__).parent}/uninstalled.py:logits", 4), (_named(large), None)))
gateless = _chooser(((_named(large), None),), None)
