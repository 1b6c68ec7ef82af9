"""Writes the small, sound files in seeds/, from which the fuzzer and the mutation test start."""

import json
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import save_file

SEEDS = Path(__file__).parent / "seeds"

values = torch.arange(24.0).reshape(2, 3, 4)
save_file({"x": values.bfloat16(), "ids": values.long()}, SEEDS / "two.safetensors", {"note": "seed"})
np.save(SEEDS / "fortran.npy", np.asfortranarray(values.numpy().astype(">f8")))
np.savez_compressed(SEEDS / "deflated.npz", x=values.half().numpy(), ids=values.byte().numpy())
with mock.patch("zipfile.ZIP64_LIMIT", 8):
    np.savez(SEEDS / "zip64.npz", x=values.numpy(), ids=values.short().numpy())

views = [values.transpose(0, 2)[1:], torch.nn.Parameter(values.bfloat16()), values.to(torch.uint16)]
dump = {"value": views, "meta": {"shape": values.shape, "dtype": values.dtype, "step": 1 << 40, "share": 0.5}}
for protocol in (4, 2):
    torch.save(dump, SEEDS / "dump.pt", pickle_protocol=protocol)
    with zipfile.ZipFile(SEEDS / "dump.pt") as archive:
        (SEEDS / f"protocol{protocol}.pkl").write_bytes(archive.read("dump/data.pkl"))

rule = {"num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "topk_method": "noaux_tc", "norm_topk_prob": True}
config = {"model_type": "deepseek_v3", "scoring_func": "sigmoid", "limits": [0.0, float("inf")], **rule}
(SEEDS / "config.json").write_text(json.dumps({"text_config": config}) + "\n")
(SEEDS / "index.json").write_text(json.dumps({"weight_map": {"gate.weight": "a/../one.safetensors"}}) + "\n")
