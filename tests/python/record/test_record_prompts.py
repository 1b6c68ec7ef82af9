"""Prompts files as people save them, and how they are cut into sequences."""

import pytest

from routerlab.record.json_prompts import Chat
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


JSON_LINES = """\
{"text": "Grüße\u2028世界\\r\\n", "id": 7}

"a string"
{"prompt": "a prompt"}
{"messages": [{"role": "user", "content": "hello"}]}
{"input_ids": [0, 0, 5, 6], "attention_mask": [0, 0, 1, 1]}
{"text": ""}
"""


@pytest.mark.parametrize("name", ["prompts.jsonl", "prompts"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines(tmp_path, name, newline, encoding):
    (tmp_path / name).write_bytes(JSON_LINES.replace("\n", newline).encode(encoding))
    chat = Chat([{"role": "user", "content": "hello"}])
    assert read_prompts(tmp_path / name) == ["Grüße\u2028世界\r\n", "a string", "a prompt", chat, [5, 6]]


def test_other_json_in_a_text_file_is_text(tmp_path):
    (tmp_path / "prompts.txt").write_text('{"colour": "red"}')
    assert read_prompts(tmp_path / "prompts.txt") == ['{"colour": "red"}']


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "cut', "not JSON at column"),
        ('{"body": "x"}', "one of input_ids, messages, text, prompt"),
        ('{"text": 3}', "not a string"),
        ('{"text": "\\ud83d"}', "surrogates"),
        ('{"input_ids": [1, -100]}', "whole numbers from 0"),
        ('{"input_ids": [1, 2], "attention_mask": [1]}', "a 0 or 1 for each"),
        ('{"messages": ["hello"]}', "not a list of objects"),
    ],
)
def test_bad_json_line_is_named(tmp_path, line, message):
    (tmp_path / "prompts.jsonl").write_text(f'"fine"\n{line}\n')
    with pytest.raises(InputError, match=f"line 2 of .*{message}"):
        read_prompts(tmp_path / "prompts.jsonl")


def test_a_json_list_is_read_as_its_lines_would_be(tmp_path):
    path = tmp_path / "prompts.json"
    path.write_bytes('[\r\n  "one",\r\n  {"input_ids": [5, 6]}\r\n]'.encode("utf-8-sig"))
    assert read_prompts(path) == ["one", [5, 6]]
    for text, message in (('["one",\n 2]', "item 2 of"), ('["one",\n "two"\n "three"]', "line 3 of")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_prompts(path)
