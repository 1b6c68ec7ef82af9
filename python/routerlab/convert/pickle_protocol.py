"""torch's restricted loader knows only pickle's protocol 2, and torch.save can be told to write a later one."""

import pickletools
import struct
from itertools import pairwise


def _text(text: str) -> bytes:
    encoded = text.encode(errors="surrogatepass")
    return b"X" + struct.pack("<I", len(encoded)) + encoded


def in_protocol_2(pickle: bytes) -> bytes:
    """Respells the instructions and runs none. Whatever is left over is for the loader to refuse."""
    # Strings stay as they are until the end, since two of them may turn out to name a global.
    written: list[str | bytes] = []
    memo: list[str | bytes] = []
    same = {"PROTO": b"\x80\x02", "EMPTY_SET": b"]", "ADDITEMS": b"e", "FROZENSET": b"t"}  # Sets become sequences.
    for (code, argument, start), (_, _, end) in pairwise(pickletools.genops(pickle)):
        if code.name in same:
            written.append(same[code.name])
        elif "UNICODE" in code.name:
            written.append(str(argument))
        elif isinstance(argument, bytes | bytearray):
            written.append(b"c_codecs\nencode\n" + _text(argument.decode("latin1")) + _text("latin1") + b"\x86R")
        elif code.name == "STACK_GLOBAL":
            written[-2:] = [f"c{written[-2]!s}\n{written[-1]!s}\n".encode()]
        elif code.name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            place = struct.pack("<I", len(memo))
            memo.append(written[-1] if isinstance(written[-1], str) else b"j" + place)
            if not isinstance(written[-1], str):
                written.append(b"r" + place)
        elif code.name in ("BINGET", "LONG_BINGET"):
            written.append(memo[argument or 0])
        elif code.name != "FRAME":
            written.append(pickle[start:end])
    return b"".join(_text(one) if isinstance(one, str) else one for one in written) + b"."
