"""Which peer scripts/report-peers runs on which model. Every router peer of the registry must have a place here."""

from collections.abc import Sequence

from routerlab.peers import NAMES


def listed(items: Sequence[object]) -> str:
    return ",".join(map(str, items))


CUBLAS = ("cublas", "cublas-fp32", "cublas-tuned", "cublas-fp32-tuned")
PEERS = (*CUBLAS, *NAMES)
ENGINES = ("vllm", "sglang")
OURS = {"route": "auto", "logits": "auto-logits", "gate": "gate"}
LIBRARY_DEFAULT = "auto?pdl=safe"  # auto as a call of the library runs it
SIZES = (1, 16, 64, 128, 512, 2048, 8192)
WARM_UP_SIZES = (1, 3, 17, 129, 1031)  # most are not among those that an engine captures graphs for
TIMING_FLAGS = ("--batch-sizes", listed(SIZES), "--methods", "behind-producer", "--rounds", "9")

# On these, every pairing of a logits kernel with a gate is timed beside auto.
CONTESTS = {
    "gpt-oss-120b": """
        vllm sglang torch cublas cublas-fp32 cublas-tuned cublas-fp32-tuned torch-linear flashinfer-tinygemm
        sglang-persistent sglang-gate sglang-packed-gate vllm-topk-softmax vllm-ogs-gate""",
    "deepseek-v3": """
        vllm sglang cublas cublas-fp32 cublas-tuned cublas-fp32-tuned torch-linear-fp32 flashinfer-tinygemm
        flashinfer-router-gemm sglang-tiny-gemm vllm-ll-bf16 sglang-gate flashinfer-topk vllm-grouped-topk""",
    "minimax-m2": """
        vllm sglang cublas-fp32 cublas-fp32-tuned sglang-tiny-gemm sglang-matvec vllm-ll-fp32w vllm-bf16x3
        vllm-fp32-gemm sglang-gate vllm-grouped-topk vllm-topk-sigmoid""",
}
# The peers that serve another rule.
SPECIALISTS = {
    "deepseek-v4-flash": "vllm-topk-softplus vllm-dsv4-topk",
    "gemma-4-26b-a4b": "sglang-gemma4-gate",
    "grok-1": "sglang-grok-router",
    "inkling": "sglang-inkling-gate",
    "muse-spark": "vllm-muse-routing",
    "nemotron-3-nano+bias-on-logits": "vllm-logit-bias-topk",
}
PEERS_ON = {model: names.split() for model, names in (CONTESTS | SPECIALISTS).items()}

# Timed alone only. The tuned cuBLAS tiers try the algorithms of the first four, sglang-packed-gate is sglang-gate's
# kernel, and sglang-persistent is far behind at every size.
UNPAIRED = ("cublas", "cublas-fp32", "torch-linear", "torch-linear-fp32", "sglang-packed-gate", "sglang-persistent")
# These are for a few tokens. Beyond this size they are far behind, and slow to time.
LARGEST_SIZE = {"flashinfer-tinygemm": 512, "sglang-tiny-gemm": 512}
# These compile many kernels, or slow ones, so each list of sizes fills the cache in a process of its own.
COMPILED_APART = {
    "flashinfer-tinygemm": ("1,16", "64,128,512"),
    "sglang-tiny-gemm": ("1,16", "64,128,512"),
    "vllm-ogs-gate": (
        "1,16,17,33,64,65,96,97,128",
        "129,160,161,192,193,224,225,256,257,288,289",
        "511,512,513,1023,1024,1025,1031",
        "2047,2048,2049,3001,4095,4096,4097,4099,8191,8192",
    ),
}
# SGLang's gate compiles again for bf16 logits, which only a pair gives it.
COMPILED_IN_A_PAIR = ("cublas+sglang-gate",)
# Their jobs take longest, so they start first.
SLOW_TO_COMPILE = (
    *COMPILED_APART,
    "sglang",
    "vllm-ll-fp32w",
    "vllm-bf16x3",
    "vllm-ll-bf16",
    "sglang-matvec",
    "flashinfer-topk",
    "flashinfer-router-gemm",
)


def home_of(peer: str) -> str:
    """The model on which it takes the probes and the audits."""
    for model, peers in PEERS_ON.items():
        if peer in peers:
            return model
    raise SystemExit(f"error: give the peer {peer} a model in {__file__}")


def timed_name(peer: str) -> str:
    return f"{peer}@1-{LARGEST_SIZE[peer]}" if peer in LARGEST_SIZE else peer


def parts_of(tier: str) -> list[str]:
    """The inverse of timed_name, for a pair too."""
    return [part.partition("@")[0] for part in tier.split("+")]
