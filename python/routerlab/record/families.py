"""The one table of model families, for recording and importing: where each keeps its router, and its usual rule."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from .rule import Rule


@dataclass(frozen=True)
class Family:
    # Paths are those of transformers, within a decoder layer.
    router: str
    # What holds where the config is silent.
    rule: Rule = Rule()
    # The settings that the model's code takes from its config, by the names of settings.SPELLINGS.
    reads: tuple[str, ...] = ()
    # The topk_method where the config is silent. Only "greedy" passes over the groups.
    method: str = "noaux_tc"
    # The part of the router that holds the weight, if that is not the router itself.
    linear: str | None = None
    has_bias: bool = False
    selection_bias: str | None = None
    expert_scale: str | None = None
    hash_table: str | None = None
    # How many of the first layers have the hash table, where the config is silent.
    hash_layers: int = 0
    # The first of the five ids that stand for images, if the model has a vision tower.
    image_token: int | None = None
    # A tensor of one value that multiplies the rule's scale.
    scale_tensor: str | None = None
    # The checkpoint's name for the weight, where it is stored as [H, E].
    transposed_weight: str | None = None

    # The rest is for the recorder alone.
    # A number by which the block multiplies the experts' sum. The rule counts it as part of the weights.
    later_factor: str | None = None
    # Engines run the router in fp32, and transformers does not.
    fp32_weight: bool = False
    # The others score in fp32, or rank on logits and round only the finished weights.
    scores_in_logits_type: bool = False
    # How the router returns its choice: tap.py reads each form.
    returns: Literal["ids", "dense", "capacity", "sorted", "shared"] = "ids"
    # The class that runs an encoder alone, where the model is no causal language model.
    encoder_class: str | None = None
    # What follows comes from the user.
    known: bool = True
    required_tensors: tuple[str, ...] = ()
    top_k: int | None = None

    def having(self, **defaults: Any) -> "Family":
        return replace(self, rule=replace(self.rule, **defaults))

    @property
    def experts(self) -> str:
        return ".".join([*self.router.split(".")[:-1], "experts"])

    @property
    def linear_path(self) -> str:
        return f"{self.router}.{self.linear}" if self.linear else self.router


_GATE_BIAS, _BLOCK_BIAS = "mlp.gate.e_score_correction_bias", "mlp.e_score_correction_bias"
_GROUPS = ("groups", "top_groups")

_MIXTRAL = Family("mlp.gate")
_QWEN = Family("mlp.gate", reads=("renormalize",))
_GEMMA4 = Family("router", linear="proj", expert_scale="router.per_expert_scale")
_GPT_OSS = Family("mlp.router", has_bias=True)
_SIGMOID = Family("mlp.gate", Rule("sigmoid", epsilon=1e-20), ("scale",), selection_bias=_GATE_BIAS)
_GLM = replace(_SIGMOID, reads=("renormalize", "scale", *_GROUPS))
_DEEPSEEK_V2 = Family("mlp.gate", Rule(renormalize=False), ("scale", "method", *_GROUPS), method="greedy")
_DEEPSEEK_V3 = _GLM.having(scale=2.5, groups=8, top_groups=4)
_DEEPSEEK_V4 = replace(
    _SIGMOID.having(scoring="sqrtsoftplus", scale=1.5),
    reads=("scoring", "scale"),
    hash_table="mlp.gate.tid2eid",
    hash_layers=3,
    image_token=129257,
    scores_in_logits_type=True,
)
_MISTRAL = Family("mlp.gate", Rule(epsilon=1e-20), ("scale", *_GROUPS))
_NEMOTRON = replace(_GLM, router="mixer.gate", selection_bias="mixer.gate.e_score_correction_bias")
_SCALED_LATER = replace(_SIGMOID.having(epsilon=0.0), later_factor="mlp.routed_scaling_factor")
_STEP = replace(_SCALED_LATER, fp32_weight=True)

# By config.json's model_type. A type with "_text" at its end has the row of the type without.
_ROWS = {
    # Softmax.
    "minimax mixtral qwen3_5_moe qwen3_vl_moe": _MIXTRAL,
    "lara_mini mellum qwen3_next qwen3_omni_moe qwen4_exp qwen4_moe": _QWEN,
    "flex_olmo olmoe qwen2_moe qwen3_moe": _QWEN.having(renormalize=False),
    "granitemoe granitemoe_swa granitemoehybrid granitemoeshared": Family("block_sparse_moe.router"),
    "aria": Family("mlp.router"),
    "gpt_oss": _GPT_OSS,
    "openai_privacy_filter": replace(_GPT_OSS, later_factor="mlp.num_experts"),
    "diffusion_gemma gemma4": _GEMMA4,
    "hunyuan_v1_moe": Family("mlp.gate", linear="wg"),
    "jamba": Family("feed_forward.router", Rule(renormalize=False)),
    "jetmoe": Family("mlp.router", linear="layer", returns="sorted"),
    "dbrx": Family("ffn.router", reads=("norm_power",), linear="layer", scores_in_logits_type=True),
    "cohere2_moe": Family("mlp.gate", reads=("scoring", "sigmoid_renormalize"), scores_in_logits_type=True),
    "deepseek_ocr2 deepseek_v2 unlimited_ocr": _DEEPSEEK_V2,
    "mistral4": replace(_MISTRAL, reads=("renormalize", *_MISTRAL.reads), scores_in_logits_type=True),
    "mistral_large4": _MISTRAL,
    "ernie4_5_moe": Family(
        "mlp.gate", Rule(sum_floor=1e-12), ("sum_floor",), selection_bias="mlp.gate.moe_statics.e_score_correction_bias"
    ),
    "longcat_flash": Family(
        "mlp.router",
        Rule(renormalize=False, scale=6.0, zero_experts=256),
        ("scale", "zero_experts", "bias"),
        linear="classifier",
        selection_bias="mlp.router.e_score_correction_bias",
    ),
    "phimoe": Family(
        "mlp.router", Rule(renormalize=False, mixer_threshold=0.02), ("jitter",), scores_in_logits_type=True
    ),
    "switch_transformers": Family(
        "layer.1.mlp.router",
        Rule(renormalize=False),
        ("bias",),
        linear="classifier",
        returns="capacity",
        encoder_class="SwitchTransformersEncoderModel",
        top_k=1,
    ),
    # Sigmoid, with a selection bias and groups.
    "axk1 bailing_hybrid deepseek_v3 deepseek_v32 kimi_k2 kimi_k25": _DEEPSEEK_V3,
    "beam": replace(_DEEPSEEK_V3, later_factor="mlp.routed_scaling_factor"),
    "dots3_note glm4_moe glm4v_moe mimo_v2_flash solar_open": _GLM,
    "axk2 exaone_moe glm5_next glm_moe_dsa param2moe sarvam_mla sarvam_moe": _GLM.having(scale=2.5),
    "dots1": _GLM.having(renormalize=False),
    "glm4_moe_lite": _GLM.having(scale=1.8),
    "hy_v4 hy_v4_vl": _GLM.having(scale=2.827),
    "kimi_linear": _GLM.having(scale=2.446),
    "minicpm5_moe": _GLM.having(scale=3.66),
    "nemotron_h nemotron_h_omni": _NEMOTRON,
    "nemo_speechlm": _NEMOTRON.having(scale=2.5),
    # Sigmoid, with a selection bias.
    "afmoe": replace(_SIGMOID, router="mlp.router", linear="gate", selection_bias="mlp.expert_bias"),
    "ergo": replace(_SIGMOID.having(scale=8**0.5), linear="linear", transposed_weight="feed_forward.gate_kernel"),
    "hy_v3": replace(_SIGMOID.having(scale=2.826), selection_bias=_BLOCK_BIAS),
    "inkling2 inkling2_loop": replace(_SIGMOID.having(scale=8.0), reads=("scoring", "scale")),
    "inkling inkling_mm_model": replace(
        _SIGMOID.having(epsilon=0.0, scale=8.0, shared_experts=2),
        reads=("scale", "shared_experts"),
        scale_tensor="mlp.gate.global_scale",
        returns="shared",
    ),
    "kolibri1 kolibri1_1": replace(
        _QWEN.having(scoring="sigmoid", renormalize=False, bias_on_logits=True), selection_bias=_GATE_BIAS
    ),
    "laguna": replace(_SCALED_LATER, reads=("scale", "soft_cap")),
    "lfm2_moe": Family(
        "feed_forward.gate",
        Rule("sigmoid", epsilon=1e-6),
        ("renormalize", "scale", "selection_bias"),
        selection_bias="feed_forward.expert_bias",
        scores_in_logits_type=True,
    ),
    "minimax_m2": Family("mlp.gate", Rule("sigmoid"), selection_bias=_BLOCK_BIAS, fp32_weight=True),
    "minimax_m3_vl": _STEP.having(scale=2.0),
    "muse_spark": replace(
        _SIGMOID.having(epsilon=1e-15, logit_scale=0.1767766952966369), reads=("scale", "output_multiplier")
    ),
    "step3p5 step3p7": _STEP,
    # Others.
    "deepseek_v4": _DEEPSEEK_V4,
    "flint": _QWEN.having(scoring="sigmoid"),
    "llama4": Family("feed_forward.router", Rule("sigmoid", renormalize=False), returns="dense"),
}

# transformers has no code for these, so they serve importing alone. Their rules are those of vLLM and SGLang.
_ENGINE_ROWS = {
    "bailing_moe bailing_moe_linear": Family(
        "mlp.gate", Rule(epsilon=1e-20), ("scoring", "selection_bias", *_GLM.reads)
    ),
    "deepseek_v41": replace(_DEEPSEEK_V4, hash_layers=0, image_token=129264),
    "grok_1 grok1": Family("block_sparse_moe.gate", Rule(renormalize=False, soft_cap=30.0), ("soft_cap",)),
    "interns1_pro": replace(_QWEN, reads=("renormalize", "even_groups")),
    "nemotron4": replace(
        _SIGMOID, router="moe.gate", reads=("scale", "bias_space"), selection_bias="moe.gate.e_score_correction_bias"
    ),
}

# An approximation of these would blame correct kernels.
_REFUSED_ROWS = {
    "doge": "its scores are sums over two sets of keys, with no logit for each expert",
    "ernie4_5_vl_moe ernie4_5_moe_vl": "it has a second router, with other weights, for image tokens",
    "ernie5_5_moe": "it adds up several routers",
    "llada2_moe": "it chooses experts for a block of tokens",
    "nllb_moe": "its weights depend on which choices fit an expert's capacity",
    "vitpose vitpose_backbone": "its caller chooses the expert, and no router does",
    "zaya": "its router is an MLP that carries state from layer to layer",
}

FAMILIES = {name: family for names, family in _ROWS.items() for name in names.split()}
ENGINE_FAMILIES = {name: family for names, family in _ENGINE_ROWS.items() for name in names.split()}
REFUSED = {name: reason for names, reason in _REFUSED_ROWS.items() for name in names.split()}

# Types that transformers runs under another name, or only as the text model of another.
SAME_ARCHITECTURE = {"kimi_k2": "deepseek_v3"}
TEXT_MODEL_OF = {"step3p5": "step3p7"}
# The part that reads text, where the whole model needs more than text or cannot be called.
TEXT_READER = {"diffusion_gemma": "model.encoder", "qwen3_omni_moe": "thinker"}

# What checkpoints call a router's tensors, within a layer. Each name means the same in every family.
ANY_TENSORS = {
    "weight": (
        *sorted({f"{row.linear_path}.weight" for row in (FAMILIES | ENGINE_FAMILIES).values()}),
        "block_sparse_moe.router.layer.weight",
        "ffn.gate.weight",
        "gate.weight",
        "moe_block.gate.weight",
    ),
    "bias": ("mlp.router.bias", "mlp.router.classifier.bias", "layer.1.mlp.router.classifier.bias"),
    "selection_bias": (
        *sorted({row.selection_bias for row in (FAMILIES | ENGINE_FAMILIES).values() if row.selection_bias}),
        "block_sparse_moe.e_score_correction_bias",
        "block_sparse_moe.gate.e_score_correction_bias",
        "feed_forward.router_bias",
        "ffn.gate.bias",
        "mlp.experts.e_score_correction_bias",
        "mlp.gate.expert_bias",
        "mlp.moe_statics.e_score_correction_bias",
        "moe.router.expert_bias",
        "moe.router_bias",
    ),
    "image_bias": ("ffn.gate.bias_vl", "mlp.gate.bias_vl"),
    "expert_scale": ("router.per_expert_scale",),
    "hash_table": ("ffn.gate.tid2eid", "mlp.gate.tid2eid"),
    "scale": ("mlp.gate.global_scale",),
}
# It is the linear bias or the selection bias, whichever the family has.
EITHER_BIAS = "mlp.gate.bias"
