"""`python -m routerlab.convert.id_dumps FILE[:NAME] FOLDER SOCKET_FD`, which `router-report recordings` runs.

It reads the expert ids that a server dumped. FOLDER gains `ids`, all of them as int32, and `shapes.json`, with the
shape of each request's; or else the reason, in a file named `refused`.
"""

import base64
import binascii
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..record.messages import InputError, summarize
from .arrays import Values, pieces, reading
from .sources import Files, split_name

_KEY = "routed_experts"
_NAMES = (_KEY, "expert_ids", "topk_ids", "topk_indices")
_MOST_IDS = 1 << 28
_MOST_TEXT_BYTES = 1 << 30
_FORMS = "give a fixture, a tensor file of [tokens, layers, k], or a server's JSON responses with routed_experts"


def _decoded(text: str) -> Values:
    """vLLM encodes a whole .npy file, and SGLang bare int32."""
    try:
        raw = base64.b64decode("".join(text.split()), validate=True)
    except (binascii.Error, ValueError) as error:
        raise InputError(f"it is neither JSON nor base64: {_FORMS}") from error
    if raw.startswith(b"\x93NUMPY"):
        return np.asarray(np.load(io.BytesIO(raw), allow_pickle=False))
    if len(raw) % 4:
        raise InputError(f"its base64 holds {len(raw)} bytes, which are no whole number of int32: it is cut short")
    return np.frombuffer(raw, "<i4")


def _requests_in(value: Any) -> Iterator[Values]:
    """In the order of the text, however deep the server nests them."""
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, member in members:
        if name != _KEY:
            yield from _requests_in(member)
        elif member is None:
            raise InputError(f"a response's {_KEY} is null: start the server with --enable-return-routed-experts")
        else:
            yield _decoded(member) if isinstance(member, str) else np.asarray(member)


def _from_text(path: Path) -> list[Values]:
    if path.stat().st_size > _MOST_TEXT_BYTES:
        raise InputError(f"it has over {_MOST_TEXT_BYTES >> 20} MB of text: give fewer requests")
    text = path.read_text(encoding="utf-8-sig").strip()
    if not text.startswith(("{", "[", '"')):
        return [_decoded(text)]
    requests: list[Values] = []
    at = 0
    while at < len(text):  # One value, or JSON lines.
        try:
            value, at = json.JSONDecoder().raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise InputError(f"it is not valid JSON: {summarize(error)}") from error
        while at < len(text) and text[at].isspace():
            at += 1
        is_bare = isinstance(value, str) or (isinstance(value, list) and value and isinstance(value[0], list))
        requests += _requests_in({_KEY: value} if is_bare else value)
    if not requests:
        raise InputError(f"its JSON has no {_KEY}: ask the server to return them")
    return requests


def _from_tensors(path: Path, name: str | None, scratch: Path) -> Values:
    source = Files(scratch).open_file(path)
    if name is None:
        likely = source.names if len(source.names) == 1 else [one for one in source.names if one.endswith(_NAMES)]
        name = likely[0] if len(likely) == 1 else _KEY
    return source.array(source.full_name(name)).values


def _is_text(path: Path) -> bool:
    """Every tensor format has a control byte near its start. A response may have any letter there."""
    with path.open("rb") as file:
        start = file.read(16)
    return bool(start) and all(byte >= 32 or byte in b"\t\r\n" for byte in start)


def _write(side: str, folder: Path) -> None:
    file, name = split_name(side)
    path = Path(file)
    with reading(path):
        try:
            requests = _from_text(path) if _is_text(path) else None
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        requests = requests or [_from_tensors(path, name, folder)]
    if sum(ids.size for ids in requests) > _MOST_IDS:
        raise InputError(f"{path} has over {_MOST_IDS:,} ids: give fewer tokens")
    with (folder / "ids").open("wb") as out:
        for ids in requests:
            if ids.dtype.kind not in "iu" or ids.ndim == 0:
                raise InputError(f"{path} holds {ids.dtype} of the shape {list(ids.shape)}, and not ids: {_FORMS}")
            for at in pieces(ids):
                wide = np.asarray(ids[at]).astype("i8")
                # What is no int32 is no expert either.
                out.write(np.where((wide < 0) | (wide >= 2**31), -1, wide).astype("=i4").tobytes())
    (folder / "shapes.json").write_text(json.dumps([ids.shape for ids in requests]))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("this is run by router-report recordings")
    try:
        _write(sys.argv[1], Path(sys.argv[2]))
    except InputError as refusal:
        Path(sys.argv[2], "refused").write_bytes(str(refusal).encode(errors="backslashreplace"))
