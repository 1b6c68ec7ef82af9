"""Small randomly initialised models of real architectures, saved as a user's model folder would be."""

import dataclasses
import itertools
import json
import os
import re
from pathlib import Path
from typing import Any

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

from routerlab.record import families

HIDDEN, EXPERTS, TOP_K, LAYERS, VOCABULARY = 64, 16, 4, 3, 256


def _each(names: str, value: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


# A config takes those of these that it declares. No setting of the router has its usual value.
_SMALL = {
    **_each("vocab_size vocab_size_per_layer_input unpadded_vocab_size ngram_vocab_size_base", VOCABULARY),
    **_each("hidden_size d_model text_hidden_size out_hidden_size ple_embed_dim", HIDDEN),
    **_each("num_hidden_layers num_layers n_layers num_decoder_layers", LAYERS),
    **_each("num_experts num_local_experts n_routed_experts moe_num_experts", EXPERTS),
    **_each("num_experts_per_tok top_k_experts moe_topk moe_top_k moe_k", TOP_K),
    **_each("routed_scaling_factor moe_routed_scaling_factor router_scaling_factor", 1.7),
    **_each("moe_router_scaling_factor route_scale", 1.7),
    **_each("num_attention_heads num_key_value_heads num_heads n_heads index_n_heads o_groups", 2),
    **_each("linear_num_key_heads linear_num_value_heads linear_num_heads num_sliding_attention_heads", 2),
    **_each("swa_num_attention_heads swa_num_key_value_heads", 2),
    **_each("head_dim global_head_dim swa_head_dim kv_channels d_kv d_ff ffn_hidden_size expert_ffn_hidden_size", 32),
    **_each("kv_lora_rank q_lora_rank o_lora_rank v_head_dim index_head_dim index_topk hc_lowrank", 16),
    **_each("qk_rope_head_dim qk_nope_head_dim linear_key_head_dim linear_value_head_dim linear_head_dim", 8),
    **_each("hidden_size_per_layer_input ssm_state_size mamba_d_state mamba_num_heads mamba_head_dim", 8),
    **_each("first_k_dense_replace num_dense_layers", 1),
    **_each("pad_token_id bos_token_id eos_token_id", None),
    **_each("moe_hidden_size projector_hidden_size vision_hidden_size", 32),
    "n_group": 4,
    "topk_group": 2,
    "moe_router_logit_softcapping": 3.0,
    "zero_expert_num": 8,
}
_TOWER = {
    **_each("depth num_hidden_layers encoder_layers n_layers", 1),
    **_each("hidden_size d_model mlp_dim encoder_ffn_dim downsample_hidden_size decoder_dim", 64),
    **_each(
        "out_hidden_size text_hidden_size adapter_input_size adapter_in_dim adapter_out_dim projection_hidden_dim",
        HIDDEN,
    ),
    **_each("audio_hidden_size projector_input_dim projector_output_dim vision_output_dim", 64),
    **_each("num_attention_heads num_key_value_heads num_heads encoder_attention_heads num_experts_per_tok", 2),
    **_each("num_experts num_local_experts", 2),
    "deepstack_visual_indexes": [],
}
# What single parts need beside that, by their config's class.
_PART_SETTINGS: dict[str, dict[str, Any]] = {
    "DbrxAttentionConfig": {"rope_theta": 10000.0, "clip_qkv": 8.0},
    "Dots3NoteVisionConfig": {"pyramid_num_routed": [2]},
    "InklingVisionConfig": {"patch_size": 2, "n_layers": 3, "num_hidden_layers": 3},
    "MuseSparkAudioConfig": {"patch_sizes": [16], "hidden_sizes": [32], "depths": [1]},
    "Qwen3OmniMoeTalkerConfig": {"spatial_merge_size": 2},
    "Qwen3OmniMoeTalkerTextConfig": {"shared_expert_intermediate_size": 32},
    "Qwen3OmniMoeThinkerConfig": {"vision_start_token_id": 255},
    "RadioConfig": {"video_temporal_patch_size": 2},
}
_SPARSE = {"mlp_layer_types": ["dense", "sparse", "sparse"]}
_HYBRID = {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
_GROUP_LIMITED = {"topk_method": "group_limited_greedy"}
_NEMOTRON = {"layers_block_type": ["attention", "moe", "moe"]}
_GEMMA4 = {"enable_moe_block": True, "pad_token_id": 0}

# What else the language model of a type needs, so that layers 1 and 2 have routers.
SETTINGS: dict[str, dict[str, Any]] = {
    **_each("deepseek_v2", _GROUP_LIMITED),
    **_each("deepseek_ocr2 unlimited_ocr", _GROUP_LIMITED | _SPARSE),
    **_each("nemo_speechlm nemotron_h nemotron_h_omni", _NEMOTRON),
    **_each("qwen3_next qwen3_5_moe", _HYBRID),
    **_each("step3p5 step3p7", _SPARSE | {"pad_token_id": 0, "sliding_window": 64}),
    "beam": _SPARSE,
    "dots3_note": _each("swa_num_attention_heads swa_num_key_value_heads", 2)
    | _each("swa_q_lora_rank swa_kv_lora_rank", 16),
    "qwen3_moe": {"norm_topk_prob": True},
    "flint": {"mlp_only_layers": [0]},
    "glm4v_moe": {"rope_parameters": {"rope_theta": 1e4, "mrope_section": [2, 3, 3], "partial_rotary_factor": 0.5}},
    "glm5_next": _SPARSE | {"qk_rope_head_dim": 0},
    "hy_v4_vl": {"rope_parameters": {"rope_theta": 1e4, "mrope_section": [2, 1, 1]}},
    "kolibri1_1": {"index_num_heads": 1, "mlp_only_layers": [0]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention", "conv"]},
    "longcat_flash": {"head_dim": 8, "num_hidden_layers": 2 * LAYERS},
    "gemma4": _GEMMA4,
    "cohere2_moe": {"expert_selection_fn": "sigmoid"},
    "deepseek_v4": {"num_key_value_heads": 1, "mlp_layer_types": ["hash_moe", "moe", "moe"]},
    "dots1": {"n_shared_experts": 1},
    "jamba": {"attn_layer_period": 1, "attn_layer_offset": 0, "expert_layer_period": 1, "expert_layer_offset": 0},
    "kimi_k2": {"n_group": 1, "topk_group": 1, "routed_scaling_factor": 2.827},
    "llama4": {"num_experts_per_tok": 1},
    "mimo_v2_flash": {"num_key_value_heads": 1, "head_dim": 48},
    "phimoe": {"num_experts_per_tok": 2, "router_jitter_noise": 0.1},
    # A capacity of 4 tokens drops most choices, which a fixture must still hold.
    "switch_transformers": {
        "num_sparse_encoder_layers": LAYERS,
        "num_sparse_decoder_layers": LAYERS,
        "router_bias": True,
        "expert_capacity": 4,
    },
}

# Between them, these take each way through the recorder.
_SAMPLE = "deepseek_v3 deepseek_v4 gemma4 gpt_oss inkling_mm_model jetmoe laguna llama4_text minimax_m2 qwen3_vl_moe"
_SAMPLE += " switch_transformers"
_TEXT_MODELS = "aria gemma4 inkling inkling2 inkling2_loop llama4 minimax_m3_vl qwen3_5_moe qwen4_exp qwen4_moe"
TYPES = [*sorted(families.FAMILIES.keys() - {"inkling"}), *(f"{name}_text" for name in _TEXT_MODELS.split())]
TEST_ALL = os.environ.get("ROUTERLAB_TEST_ALL") == "1"
SWEPT = TYPES if TEST_ALL else _SAMPLE.split()


def _small_config(kind: Any, text: dict[str, Any], is_tower: bool = False) -> Any:
    declared = {field.name for field in dataclasses.fields(kind)} - kind.sub_configs.keys()
    sizes = {name: 32 for name in declared if "intermediate_size" in name or name == "share_expert_dim"}
    settings = {name: value for name, value in (sizes | (_TOWER if is_tower else _SMALL)).items() if name in declared}
    settings |= _PART_SETTINGS.get(kind.__name__, {})
    usual = kind() if kind.sub_configs else None
    for name in kind.sub_configs:
        if (part := getattr(usual, name)) is not None:
            reads_text = not is_tower and name in ("thinker_config", "text_config", "ffn_config")
            settings[name] = _small_config(type(part), text if reads_text else {}, not reads_text)
    return kind(**settings | ({} if {"text_config", "thinker_config"} & kind.sub_configs.keys() else text))


def _auto_class(config: Any) -> Any:
    """The class of the published checkpoints, with any towers around the language model."""
    tables = {
        "AutoModelForMultimodalLM": transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING,
        "AutoModelForCausalLM": transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
        "AutoModelForSeq2SeqLM": transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
        "AutoModelForTokenClassification": transformers.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING,
    }
    return getattr(transformers, next(name for name, table in tables.items() if type(config) in table))


def _architecture(model_type: str) -> str:
    return (families.SAME_ARCHITECTURE | families.TEXT_MODEL_OF).get(model_type, model_type)


def _randomize_routers(model: Any) -> None:
    """Fresh routers and norms hold zeros and ones, which would hide a bias or a scale that the recorder forgot."""
    for name, tensor in model.state_dict().items():
        if re.search(r"\.(gate|router)\.((proj|classifier|layer|linear|wg)\.)?weight$", name):
            tensor.normal_(std=0.2)
        elif name.endswith(("router.bias", "classifier.bias")):
            tensor.normal_()
        elif name.endswith(("e_score_correction_bias", "expert_bias")):
            tensor.uniform_(2.0, 2.5)
        elif name.endswith(("router.scale", "per_expert_scale", "global_scale")):
            tensor.uniform_(0.5, 4.0)
        elif re.search(r"norm(_2|\.0)?\.weight$", name) and tensor.ndim == 1:
            tensor += torch.linspace(-0.3, 0.3, len(tensor))
        elif name.endswith("tid2eid"):
            tensor.random_(EXPERTS)


def enlarge_experts(experts: Any) -> None:
    """Fresh ones give values so small that SiLU is linear, no clamp is reached, and gate and linear could swap."""
    for tensor in experts.state_dict().values():
        tensor.normal_(std=0.5)


def _save_byte_tokenizer(folder: Path) -> None:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({char: i for i, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    wrapper: Any = transformers.PreTrainedTokenizerFast
    wrapper(tokenizer_object=tokenizer).save_pretrained(folder)


def save_model(model_type: str, folder: Path, **overrides: Any) -> Path:
    """Saves a bf16 model, with a tokenizer that gives one token per byte."""
    if _architecture(model_type) not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {model_type}")
    torch.manual_seed(0)
    text = SETTINGS.get(model_type.removesuffix("_text"), {}) | overrides
    config = _small_config(transformers.CONFIG_MAPPING[_architecture(model_type)], text)
    model = _auto_class(config).from_config(config, dtype=torch.bfloat16)
    _randomize_routers(model)
    model.save_pretrained(folder)
    _save_byte_tokenizer(folder)
    if model_type == "kimi_k2":  # It is published as DeepSeek-V3 under another name, with code of its own.
        edit_config(folder, model_type=model_type, auto_map={"AutoConfig": "configuration_deepseek.DeepseekV3Config"})
    if model_type in families.TEXT_MODEL_OF:
        (folder / "config.json").write_text(config.text_config.to_json_string())
        drop_weights(folder, containing="vision")
    return folder


def load_whole(folder: Path, **arguments: Any) -> Any:
    """Every layer, loaded by transformers alone."""
    settings = json.loads((folder / "config.json").read_text())
    model_type = settings.pop("model_type")
    if model_type == "switch_transformers":
        return transformers.SwitchTransformersEncoderModel.from_pretrained(folder, **arguments)
    kind = transformers.CONFIG_MAPPING[_architecture(model_type)]
    if model_type in families.TEXT_MODEL_OF:
        config = kind(text_config=settings, vision_config=_small_config(kind, SETTINGS[model_type]).vision_config)
    else:
        config = kind.from_pretrained(folder)
    return _auto_class(config).from_pretrained(folder, config=config, **arguments)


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
        if re.search(r"^decoder|vision|visual|audio|talker|code2wav|lm_head|model\.norm\.", name):
            return "rest"
        if (layer := re.search(r"(?:layers|blocks?)\.(\d+)\.", name)) is None:
            return "embeddings"
        if re.search(
            r"\.(mlp|(block_sparse_)?moe|ffn|mixer|feed_forward|\d)\.(experts\.(?!e_score)|(in|out)put_linear)", name
        ):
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
