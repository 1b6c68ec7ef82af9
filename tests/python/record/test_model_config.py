"""What is read from a config.json, and whether the table of families covers transformers."""

import re
from pathlib import Path

import pytest

from routerlab.record.families import FAMILIES, REFUSED
from routerlab.record.messages import InputError
from routerlab.record.model_config import describe
from routerlab.record.settings import SPELLINGS

V3 = {"model_type": "deepseek_v3", "num_experts_per_tok": 8}
NEW = {"model_type": "new_moe", "num_experts_per_tok": 8}


@pytest.mark.parametrize(
    ("name", "value"),
    [("scale", 3.5), ("groups", 16), ("top_groups", 2), ("renormalize", False), ("scoring", "softmax")],
)
@pytest.mark.parametrize("config", [V3, NEW])
def test_every_spelling_is_read(config, name, value):
    for key in SPELLINGS[name].split():
        found = describe({"model_type": "outer", "text_config": {**config, key: value}})
        assert (found.rule[name], found.unused) == (value, []), key


KIMI = {
    "model_type": "kimi_linear",
    "moe_renormalize": False,
    "moe_router_activation_func": "sigmoid",
    "num_expert_group": 4,
    "num_experts_per_token": 8,
    "topk_group": 2,
    "use_grouped_topk": True,
}
LING = {
    "model_type": "bailing_moe",
    "moe_router_enable_expert_bias": True,
    "n_group": 8,
    "router_dtype": "fp32",
    "score_function": "sigmoid",
    "topk_group": 4,
}
NEMOTRON = {"model_type": "nemotron4_text", "moe_router_bias_space": "logit", "moe_use_norm_before_up_proj": True}
IMAGES = {"model_type": "deepseek_v4", "vision_n_layers": 2}


@pytest.mark.parametrize(
    ("config", "layer", "rule", "tensors"),
    [
        (KIMI, 1, {"renormalize": False, "groups": 4, "top_groups": 2, "top_k": 8}, "selection_bias"),
        (KIMI | {"use_grouped_topk": False}, 1, {"groups": 1}, "selection_bias"),
        (LING, 1, {"scoring": "sigmoid", "groups": 8, "top_groups": 4}, "selection_bias"),
        ({"model_type": "bailing_moe"}, 1, {"scoring": "softmax"}, ""),
        (NEMOTRON, 1, {"scoring": "sigmoid", "bias_on_logits": True}, "selection_bias"),
        ({"model_type": "grok-1"}, 1, {"soft_cap": 30, "renormalize": False}, ""),
        (NEW | {"model_type": "interns1_pro_text", "router_n_groups": 4}, 1, {"top_groups": 4, "group_quota": 2}, ""),
        (NEW | {"router_logit_softcapping": 30, "zero_expert_num": 2}, 1, {"soft_cap": 30, "zero_experts": 2}, ""),
        ({"model_type": "deepseek_v4"}, 2, {}, "hash_table"),
        ({"model_type": "deepseek_v4", "num_hash_layers": 2}, 2, {}, "selection_bias"),
        (IMAGES, 3, {"image_token_first": 129257, "image_token_last": 129261}, "selection_bias image_bias"),
        ({key.upper(): str(value).upper() for key, value in LING.items()}, 1, {"groups": 8}, "selection_bias"),
    ],
)
def test_rule_and_tensors(config, layer, rule, tensors):
    found = describe(config, layer)
    assert {name: found.rule[name] for name in rule} == rule
    assert set(found.tensors) == {"weight", *tensors.split()}
    assert not found.unused


def test_the_family_says_what_a_gates_bias_is():
    assert "mlp.gate.bias" in describe({"model_type": "inkling2"}).tensors["selection_bias"]
    assert "mlp.gate.bias" in describe({"model_type": "gpt_oss"}).tensors["bias"]
    assert not any("mlp.gate.bias" in names for names in describe(NEW).possible_tensors.values())


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("mixtral", "routed_scaling_factor", 2.0),
        ("mixtral", "n_group", 4),
        ("mixtral", "use_expert_bias", True),
        ("deepseek_v3", "router_logit_softcapping", 30.0),
        ("deepseek_v3", "zero_expert_num", 8),
        ("deepseek_v3", "router_temperature", 0.5),
        ("new_moe", "expert_weight_scaling", 2.0),
    ],
)
def test_a_setting_without_effect_is_named(model_type, key, value):
    others = {"router_aux_loss_coef": 0.1, "final_logit_softcapping": 30.0, "top_k": 50, "router_other": False}
    assert describe({"model_type": model_type, key: value, **others}).unused == [key]


def test_what_is_not_settled_is_left_out():
    assert not {"scoring", "renormalize"} & set(describe(NEW).rule)
    assert "renormalize" not in describe({"model_type": "deepseek_v2", "norm_topk_prob": True}).rule


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scoring_func": "relu"}, "scoring_func is 'relu'"),
        ({"topk_method": "sinkhorn"}, "topk_method is sinkhorn"),
        ({"n_group": [8, 4]}, "n_group must be a number"),
        ({"n_group": 2.5}, "n_group must be a whole number"),
        ({"norm_topk_prob": "perhaps"}, "must be true or false"),
        ({"routed_scaling_factor": float("nan")}, "must be finite"),
        ({"routed_scaling_factor": None}, "could mean 1 or 2.5"),
        ({"routed_scaling_factor": 2, "route_scale": 3}, "remove one"),
        ({"model_type": "dbrx", "ffn_config": {"moe_normalize_expert_weights": 2}}, "another norm"),
        ({"model_type": "phimoe", "router_jitter_noise": 0}, "no threshold"),
        ({"num_experts_per_tok": None, "moe_topk": [1, 2]}, "give --layer"),
        *(({"model_type": name.replace("_", "-")}, re.escape(reason)) for name, reason in REFUSED.items()),
    ],
)
def test_refused(changes, message):
    with pytest.raises(InputError, match=message):
        describe(V3 | changes)


@pytest.fixture(scope="module")
def moe_configs(repository):
    """By type, the usual config of each model in transformers whose source has experts, or wraps one that has."""
    transformers = pytest.importorskip("transformers")
    pinned = re.search(r"transformers==([\d.]+)", (repository / "scripts/lib/python.sh").read_text())[1]
    if transformers.__version__ != pinned:
        pytest.skip(f"the table is held to transformers {pinned}, and this is {transformers.__version__}")
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES, model_type_to_module_name

    types = {}
    for name in CONFIG_MAPPING_NAMES:
        types.setdefault(model_type_to_module_name(name), []).append(name)
    root = Path(transformers.__file__).parent / "models"
    texts = {folder: "".join(map(Path.read_text, (root / folder).glob("configuration_*.py"))) for folder in types}
    has_experts = re.compile(r"^    \w*(experts|moe)\w*: ", re.MULTILINE)
    folders = {folder for folder, text in texts.items() if has_experts.search(text)}
    wraps = re.compile("|".join(f'"{name}"' for folder in folders for name in types[folder]))
    folders |= {folder for folder, text in texts.items() if wraps.search(text)}

    def parts(config):
        inner = [part for name in config.sub_configs if (part := getattr(config, name)) is not None]
        return inner + [deeper for part in inner for deeper in parts(part)]

    def is_moe(config):
        return any(re.search("experts|moe", key) for one in (config, *parts(config)) for key in one.to_dict())

    found = {}
    for folder in folders - {"gemma4_assistant"}:  # Its config refuses experts.
        configs = {name: transformers.CONFIG_MAPPING[name]() for name in types[folder]}
        inner = {type(part) for config in configs.values() for part in parts(config)}
        found |= {name: config for name, config in configs.items() if type(config) not in inner and is_moe(config)}
    return found


def is_refused(config):
    try:
        describe(config.to_dict())
    except InputError:
        return True
    return False


def test_every_moe_type_is_recorded_or_refused_and_the_docs_count_them(moe_configs, repository):
    refused = sorted(name for name, config in moe_configs.items() if is_refused(config))
    recorded = sorted(moe_configs.keys() & FAMILIES.keys())
    assert sorted(moe_configs.keys() - {*recorded, *refused}) == []
    assert not set(recorded) & set(refused)
    page = " ".join((repository / "docs/recording.md").read_text().split())
    assert f"{len(moe_configs)} MoE model types, {len(recorded)} are recorded and {len(refused)} are refused" in page
    assert [name for name in (*recorded, *refused) if f"`{name}`" not in page] == []


def test_the_tables_defaults_are_those_of_transformers(moe_configs):
    for name in moe_configs.keys() & FAMILIES.keys():
        found = describe(moe_configs[name].to_dict())
        assert not found.unused, name
        assert describe({"model_type": name}).rule | {"top_k": 0} == found.rule | {"top_k": 0}, name
