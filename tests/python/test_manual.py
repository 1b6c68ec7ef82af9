"""The README and the tutorial work as they are written, and every link in the manual leads somewhere.

A page's fenced blocks are taken in order:
  python  is saved under the name in its first line, such as `# mine.py`
  sh      is run line by line. A line must exit with 0, or as its comment says: `# exits with 1`. Lines that say
          `# needs a GPU` are left out, and so is the block that builds and tests the project
  text    must be part of what the sh block before it printed. `...` stands for anything, and a number with a fraction
          or an exponent for any other, since those digits depend on the processor
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{page.name}" for page in REPOSITORY.glob("docs/*.md"))]
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def commands_without_a_gpu(block):
    """Each command of an sh block, with the exit code that the page promises."""
    if "scripts/run" in block:
        return
    for line in block.replace("\\\n", " ").splitlines():
        if line and "# needs a GPU" not in line:
            promised = re.search(r"# exits with (\d)", line)
            yield line, int(promised[1]) if promised else 0


def normalised(text):
    text = re.sub(r"\b\d+(\.\d+(e[-+]\d+)?|e[-+]\d+)\b", "REAL", text)
    return " ".join(re.sub(r"-{3,}", "---", text).split())


def is_quoted_from(quote, output):
    pieces = [re.escape(normalised(piece)) for piece in quote.split("...")]
    return re.search(".*".join(pieces), normalised(output)) is not None


@pytest.fixture
def shell(build_folder, tmp_path):
    """Runs a line as a reader without a GPU would, in a folder that looks like the repository's root."""
    for folder in ("examples", "runtime"):
        (tmp_path / folder).symlink_to(REPOSITORY / folder)
    variables = {name: value for name, value in os.environ.items() if name != "ROUTERLAB_ROOT"} | {
        "PATH": f"{build_folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "ROUTERLAB_PYTHON": sys.executable,
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",  # Threads that spin for each other are slow beside other tests.
    }
    return lambda line: subprocess.run(
        line, shell=True, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=600, check=False
    )


@pytest.mark.parametrize("page", ["README.md", "docs/your-kernel.md"])
def test_the_commands_do_what_the_page_says(page, shell, tmp_path):
    output, quotes = "", 0
    for language, block in FENCED_BLOCK.findall((REPOSITORY / page).read_text()):
        if language == "python":
            pytest.importorskip("torch")
            name = re.match(r"# (\w+\.py)\n", block)
            assert name, f"this block's first line names no file:\n{block}"
            (tmp_path / name[1]).write_text(block)
        elif language == "sh":
            output = ""
            for line, exit_code in commands_without_a_gpu(block):
                done = shell(line)
                assert done.returncode == exit_code, f"{line}\n{done.stdout}{done.stderr}"
                output += done.stdout
        elif language == "text":
            assert is_quoted_from(block, output), f"the page quotes\n{block}\nbut the commands printed\n{output}"
            quotes += 1
    assert quotes, "the page's blocks were not found"


def test_a_quote_may_differ_only_in_gaps_and_real_numbers():
    output = "mine  pass  14 of 14  1.24e-06  no\n1 passed"
    assert is_quoted_from("mine pass 14 of 14 1e-06 ...\n1 passed", output)
    assert not is_quoted_from("mine fail 14 of 14 ...", output)
    assert not is_quoted_from("mine pass 15 of 15 ...", output)
    assert not is_quoted_from("1 passed ... mine", output)


def prose(path):
    return FENCED_BLOCK.sub("", path.read_text())


def anchors(path):
    """As GitHub makes them from headings. A repeated heading gets -1, -2 and so on."""
    headings = re.findall(r"^#+ (.*)$", prose(path), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{slug}-{earlier}" if (earlier := slugs[:at].count(slug)) else slug for at, slug in enumerate(slugs)}


def resolves(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    path = REPOSITORY / page
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(path)))
    assert [link for link in links if "://" not in link and not resolves(link, path)] == []


def test_the_readme_lists_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in readme] == []
