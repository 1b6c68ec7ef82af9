"""Small randomly initialised models of real architectures, saved as a user's model folder would be."""

import itertools
import json
import re
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

HIDDEN, EXPERTS, TOP_K, LAYERS, VOCABULARY = 64, 16, 4, 3, 256

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": 32,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_experts_per_tok": TOP_K,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
_LOCAL = {"num_local_experts": EXPERTS, "head_dim": 32}
_QWEN = {"num_experts": EXPERTS, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
_ROUTED = {"n_routed_experts": EXPERTS, "moe_intermediate_size": 32, "routed_scaling_factor": 2.5}
_GROUPED = {**_ROUTED, "n_group": 4, "topk_group": 2}
_LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16}
_DEEPSEEK = {**_GROUPED, **_LATENT, "first_k_dense_replace": 1}
_INDEXER = {"index_n_heads": 2, "index_head_dim": 16, "index_topk": 16}
_GEMMA4 = {
    **_QWEN,
    "enable_moe_block": True,
    "pad_token_id": 0,
    "top_k_experts": TOP_K,
    "head_dim": 32,
    "global_head_dim": 32,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 8,
}
_LLAMA4 = {**_LOCAL, "intermediate_size_mlp": 32, "num_experts_per_tok": 1}

# By model_type. Layer 1 has a router in each.
SETTINGS: dict[str, dict[str, Any]] = {
    "gpt_oss": _LOCAL,
    "granitemoe": _LOCAL,
    "granitemoeshared": {**_LOCAL, "shared_intermediate_size": 32},
    "deepseek_v2": {**_DEEPSEEK, "topk_method": "group_limited_greedy"},
    "deepseek_v3": _DEEPSEEK,
    "deepseek_v32": {**_DEEPSEEK, **_INDEXER},
    "deepseek_v4": {
        **_ROUTED,
        **_INDEXER,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "q_lora_rank": 16,
        "o_groups": 2,
        "o_lora_rank": 16,
        "mlp_layer_types": ["hash_moe", "moe", "moe"],
    },
    "gemma4": _GEMMA4,
    "gemma4_text": _GEMMA4,
    "glm4_moe": {**_ROUTED, "first_k_dense_replace": 1},
    "glm4_moe_lite": _DEEPSEEK,
    "glm_moe_dsa": {**_DEEPSEEK, **_INDEXER},
    "kimi_k2": {**_DEEPSEEK, "n_group": 1, "topk_group": 1, "routed_scaling_factor": 2.827},
    "llama4": _LLAMA4,
    "llama4_text": _LLAMA4,
    "mimo_v2_flash": {**_ROUTED, "num_key_value_heads": 1, "head_dim": 48, "v_head_dim": 16},
    "minimax_m2": _LOCAL,
    "mixtral": _LOCAL,
    "nemotron_h": {
        **_ROUTED,
        "layers_block_type": ["attention", "moe", "moe"],
        "moe_shared_expert_intermediate_size": 32,
    },
    "olmoe": {"num_experts": EXPERTS},
    "qwen2_moe": _QWEN,
    "qwen3_moe": {**_QWEN, "norm_topk_prob": True},
    "qwen3_next": {
        **_QWEN,
        "head_dim": 32,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
    # A capacity of 4 tokens drops most choices, which a fixture must still hold.
    "switch_transformers": {
        "num_experts": EXPERTS,
        "d_kv": 32,
        "d_ff": 32,
        "num_layers": LAYERS,
        "num_decoder_layers": LAYERS,
        "num_sparse_encoder_layers": LAYERS,
        "num_sparse_decoder_layers": LAYERS,
        "router_bias": True,
        "expert_capacity": 4,
    },
}

# Families that transformers has and the recorder does not know.
UNKNOWN: dict[str, dict[str, Any]] = {
    "dots1": {**_GROUPED, "first_k_dense_replace": 1, "n_shared_experts": 1, "norm_topk_prob": True},
    "jamba": {"num_experts": EXPERTS, "attn_layer_period": 1, "attn_layer_offset": 0, "use_mamba_kernels": False},
}

_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def _build(model_type: str, settings: dict[str, Any]) -> Any:
    if model_type in ("gemma4", "llama4"):
        # These are published with a vision tower around the language model.
        config = transformers.AutoConfig.for_model(model_type, text_config=settings, vision_config=dict(_VISION))
        auto_class: Any = transformers.AutoModelForImageTextToText
        return auto_class.from_config(config, dtype=torch.bfloat16)
    if model_type == "nemotron_h":
        del settings["num_hidden_layers"]  # It follows from layers_block_type.
    config = transformers.AutoConfig.for_model("deepseek_v3" if model_type == "kimi_k2" else model_type, **settings)
    is_switch = model_type == "switch_transformers"
    auto_class = transformers.AutoModelForSeq2SeqLM if is_switch else transformers.AutoModelForCausalLM
    return auto_class.from_config(config, dtype=torch.bfloat16)


def _randomize_routers(model: Any) -> None:
    """Fresh routers and norms hold zeros and ones, which would hide a bias or a scale that the recorder forgot."""
    for name, tensor in model.state_dict().items():
        if name.endswith((".gate.weight", "router.weight", "router.proj.weight", "classifier.weight")):
            tensor.normal_(std=0.2)
        elif name.endswith(("router.bias", "classifier.bias")):
            tensor.normal_()
        elif name.endswith("e_score_correction_bias"):
            tensor.uniform_(2.0, 2.5)
        elif name.endswith(("router.scale", "per_expert_scale")):
            tensor.uniform_(0.5, 4.0)
        elif name.endswith(("post_attention_layernorm.weight", ".norm.weight", "layer_norm.weight")):
            tensor += torch.linspace(-0.3, 0.3, len(tensor))
        elif name.endswith("tid2eid"):
            tensor.random_(EXPERTS)


def _save_byte_tokenizer(folder: Path) -> None:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({char: i for i, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    wrapper: Any = transformers.PreTrainedTokenizerFast
    wrapper(tokenizer_object=tokenizer).save_pretrained(folder)


def save_model(model_type: str, folder: Path, **overrides: Any) -> Path:
    """Saves a bf16 model, with a tokenizer that gives one token per byte."""
    torch.manual_seed(0)
    model = _build(model_type, {**_COMMON, **(SETTINGS | UNKNOWN)[model_type], **overrides})
    _randomize_routers(model)
    model.save_pretrained(folder)
    _save_byte_tokenizer(folder)
    if model_type == "kimi_k2":  # It is published as DeepSeek-V3 under another name, with code of its own.
        edit_config(folder, model_type=model_type, auto_map={"AutoConfig": "configuration_deepseek.DeepseekV3Config"})
    return folder


def load_whole(folder: Path, **arguments: Any) -> Any:
    """Every layer, loaded by transformers alone."""
    special = {"kimi_k2": "DeepseekV3ForCausalLM", "switch_transformers": "SwitchTransformersEncoderModel"}
    model_type = json.loads((folder / "config.json").read_text())["model_type"]
    return getattr(transformers, special.get(model_type, "AutoModelForCausalLM")).from_pretrained(folder, **arguments)


def edit_config(folder: Path, **changes: Any) -> None:
    path = folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def drop_weights(folder: Path, containing: str) -> None:
    path = folder / "model.safetensors"
    save_file({name: tensor for name, tensor in load_file(path).items() if containing not in name}, path)


def use_mxfp4_experts(folder: Path) -> None:
    """Gives a gpt-oss model random experts in its published layout: 32 four-bit values to a block, and a scale."""
    path = folder / "model.safetensors"
    tensors = load_file(path)
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, inputs, outputs = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(119, 124, (experts, outputs, inputs // 32), dtype=torch.uint8)
    save_file(tensors, path)
    kept = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    edit_config(folder, quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": kept}, dtype=None)


def use_fp8_blocks(folder: Path, block: int = 128) -> dict[str, torch.Tensor]:
    """Quantises projections as DeepSeek-V3 is published. Returns the weights that the new checkpoint stands for."""
    path = folder / "model.safetensors"
    tensors = load_file(path)
    meant = dict(tensors)
    for name in [name for name in tensors if re.search(r"_proj(_with_mqa)?\.weight$", name)]:
        weight = tensors[name].float()
        stored = torch.empty_like(weight, dtype=torch.float8_e4m3fn)
        scales = torch.empty([-(-size // block) for size in weight.shape])
        for row, column in itertools.product(*map(range, scales.shape)):
            part = slice(row * block, (row + 1) * block), slice(column * block, (column + 1) * block)
            scales[row, column] = weight[part].abs().max() / 448 * (1 + row + 2 * column)  # Unlike its neighbours.
            stored[part] = (weight[part] / scales[row, column]).to(stored.dtype)
            weight[part] = stored[part].float() * scales[row, column]
        tensors[name], tensors[f"{name}_scale_inv"], meant[name] = stored, scales, weight.bfloat16()
    save_file(tensors, path)
    layout = {"activation_scheme": "dynamic", "fmt": "e4m3", "weight_block_size": [block, block]}
    edit_config(folder, quantization_config={"quant_method": "fp8", **layout})
    return meant


def shard(folder: Path) -> None:
    """Splits a checkpoint into embeddings, layerN, layerN-experts, layerN-scales and rest (.safetensors)."""

    def shard_of(name: str) -> str:
        layer = re.search(r"^(?!decoder)(?!.*vision).*(?:layers|block)\.(\d+)\.", name)
        if layer is None:
            is_input = re.search(r"embed_tokens|embeddings?\.|^embed\.|^shared\.|per_layer", name)
            return "embeddings" if is_input and not re.search("vision|decoder", name) else "rest"
        if re.search(r"\.experts\.|moe\.(in|out)put_linear", name):
            return f"layer{layer[1]}-experts"
        return f"layer{layer[1]}-scales" if name.endswith("_scale_inv") else f"layer{layer[1]}"

    tensors = load_file(folder / "model.safetensors")
    files = {name: f"{shard_of(name)}.safetensors" for name in tensors}
    for file in set(files.values()):
        save_file({name: tensors[name] for name in files if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    (folder / "model.safetensors").unlink()


def delete_shards_after_router(folder: Path, layer: int) -> None:
    for path in folder.glob("*.safetensors"):
        later = (number := re.match(r"layer(\d+)", path.stem)) and int(number[1]) > layer
        if later or path.stem in ("rest", f"layer{layer}-experts"):
            path.unlink()
