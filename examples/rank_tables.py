"""The steps of expert parallelism in torch, and the tables once more with a classic mistake.

router-verify --ep 8 --dp 2 --tiers examples/rank_tables.py:layout,examples/rank_tables.py:wraps_round
router-verify --ep 8 --dp 2 --tiers examples/rank_tables.py:dispatch,examples/rank_tables.py:combine
"""

import torch

import routerlab


def rank_of_experts(case: routerlab.LayoutCase, device: torch.device) -> torch.Tensor:
    dealt = torch.arange(case.experts, device=device) % case.ranks
    return dealt if case.placement == "round-robin" else dealt.sort().values


def tables(ranks_of_slots: torch.Tensor, rank_of: torch.Tensor, case: routerlab.LayoutCase) -> dict[str, torch.Tensor]:
    token_in_rank = (ranks_of_slots[:, :, None] == torch.arange(case.ranks, device=rank_of.device)).any(1)
    own = rank_of == case.rank
    return {
        "token_in_rank": token_in_rank,
        "tokens_per_rank": token_in_rank.sum(0),
        "expert_map": torch.where(own, own.cumsum(0) - 1, -1),
    }


def layout(ids: torch.Tensor, _weights: torch.Tensor, case: routerlab.LayoutCase) -> dict[str, torch.Tensor]:
    rank_of = rank_of_experts(case, ids.device)
    return tables(torch.where(ids < 0, -1, rank_of[ids]), rank_of, case)


def wraps_round(ids: torch.Tensor, _weights: torch.Tensor, case: routerlab.LayoutCase) -> dict[str, torch.Tensor]:
    rank_of = rank_of_experts(case, ids.device)
    return tables(rank_of[ids], rank_of, case)  # an index of -1 reads the last expert's rank


@routerlab.tier(stage="dispatch")
def dispatch(hidden: torch.Tensor, token_in_rank: torch.Tensor, out: dict[str, torch.Tensor]) -> None:
    tokens = token_in_rank.T.nonzero()[:, 1]
    out["packed_tokens"].fill_(-1)[: len(tokens)] = tokens
    out["packed"].zero_()[: len(tokens), : hidden.shape[1]] = hidden[tokens]


@routerlab.tier(stage="combine")
def combine(expert_rows: torch.Tensor, weights: torch.Tensor, scatter: torch.Tensor, hidden_size: int) -> torch.Tensor:
    places = scatter.view(weights.shape)
    sums = weights.new_zeros(len(weights), hidden_size)
    for slot in range(weights.shape[1]):
        terms = weights[:, slot, None] * expert_rows[places[:, slot], :hidden_size]
        sums += torch.where(places[:, slot, None] < 0, 0, terms)
    return sums.to(expert_rows.dtype)
