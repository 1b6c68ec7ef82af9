"""SGLang's tiny_gemm on a router with a bias, which it leaves out. Its logits are then wrong: it is for timing only."""

from dataclasses import replace
from typing import Any

import routerlab
from routerlab import peers
from routerlab.tier import declaration_of

_gemm = peers.load("sglang-tiny-gemm")


def _declines(case: routerlab.Case) -> str | None:
    return declaration_of(_gemm).refusal(case.tokens, lambda: replace(case, router=replace(case.router, bias=None)))


@routerlab.tier(stage="logits", device="cuda", declines=_declines, versions=declaration_of(_gemm).versions)
def tiny_gemm(x: Any, router: routerlab.Router, out: Any) -> None:
    _gemm(x, router, out)
