"""The parts of a fixture, and what flags, files and groups call them."""

from typing import NamedTuple


class Part(NamedTuple):
    path: str  # In a fixture. A recording's datasets are under outputs/ alone.
    other_names: str  # That dumps give it.
    meaning: str


# By the name of the flag, with underscores.
PARTS = {
    "hidden_states": Part("hidden_states", "hidden x", "The router's input, [tokens, H]"),
    "weight": Part("router/weight", "router_weight router.weight gate.weight", "The router's weight, [E, H] or [H, E]"),
    "bias": Part("router/bias", "router_bias router.bias gate.bias", "Added to the logits, [E]"),
    "selection_bias": Part(
        "router/selection_bias",
        "e_score_correction_bias correction_bias gate.e_score_correction_bias",
        "Added to the scores for ranking only, [E]",
    ),
    "image_bias": Part("router/image_bias", "bias_vl gate.bias_vl", "The selection bias of image tokens, [E]"),
    "expert_scale": Part("router/expert_scale", "per_expert_scale", "Multiplies the chosen experts' weights, [E]"),
    "hash_table": Part("router/hash_table", "tid2eid", "The experts of each token id, [vocabulary, k]"),
    "replicas": Part(
        "router/replicas", "logical_to_physical_map", "The physical ids of each expert, [E, R], padded with -1"
    ),
    "token_ids": Part("token_ids", "input_ids", "For a hash table or an image bias, [tokens]"),
    "is_padding": Part("is_padding", "", "Not zero for a padding row, [tokens]"),
    "given_ids": Part("given_ids", "", "Ids that the router is given, for routing replay, [tokens, k]"),
    "logits": Part(
        "outputs/logits", "router_logits", "Recorded logits, [tokens, E]; without a weight, the gate's input"
    ),
    "expert_ids": Part(
        "outputs/expert_ids", "topk_ids topk_indices routed_experts", "Recorded ids, [tokens, k] or [tokens, layers, k]"
    ),
    "expert_weights": Part(
        "outputs/expert_weights", "topk_weights routing_weights", "Recorded weights, shaped as the ids"
    ),
}


def part_called(name: str) -> str | None:
    name = name.removeprefix("value.").lower()
    return next((key for key, part in PARTS.items() if name in (key, part.path, *part.other_names.split())), None)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def link_name(name: str) -> str:
    """A recording's name can hold slashes, which a group's cannot."""
    return name.replace("%", "%25").replace("/", "%2F")


def one_line(text: str) -> str:
    """Names from files can hold control characters and stray bytes."""
    return "".join(character if character.isprintable() else " " for character in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
