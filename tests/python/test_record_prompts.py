"""Prompts files as people save them, and how they are cut into sequences."""

import pytest

from routerlab.record.messages import InputError
from routerlab.record.prompts import read_prompts, tokenize

TEXT = "Grüße, 世界\n\nsecond paragraph\n%%%\n\n    indented %%% code\n %%% \n%%%\nlast\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]
)
def test_encodings_and_line_ends_give_the_same_prompts(tmp_path, mark, encoding, newline):
    path = tmp_path / "prompts.txt"
    path.write_bytes((mark + TEXT.replace("\n", newline)).encode(encoding))
    assert read_prompts(path) == ["Grüße, 世界\n\nsecond paragraph", "    indented %%% code", "last"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "holds no text"),
        (b" \n%%%\n\n", "holds no text"),
        ("café".encode("cp1252"), "at byte 3; save it as UTF-8"),
        ("text".encode("utf-16-le"), "NUL bytes"),
    ],
)
def test_bad_file_is_refused(tmp_path, data, message):
    path = tmp_path / "prompts.txt"
    path.write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_prompts(path)


def test_long_prompts_are_cut_and_the_count_is_exact():
    sequences = tokenize(["abcde", "fg", "hijk", "unused"], lambda text: list(text.encode()), tokens=9, window=3)
    assert [bytes(sequence) for sequence in sequences] == [b"abc", b"de", b"fg", b"hi"]


def test_built_in_prompts_do_not_repeat():
    prompts = read_prompts(None)
    assert len(set(prompts)) == len(prompts) > 40
