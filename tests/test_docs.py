"""The manual's code prints what the manual shows, and its links lead somewhere."""

import contextlib
import doctest
import io
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import tinygraph as tg

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)


def run_blocks(page):
    """In the text below a block, `...` stands for anything."""
    warnings.simplefilter("error", tg.NumericalWarning)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        above = "\n" * text.count("\n", 0, block.start(1))  # so that an error gives the page's line
        with contextlib.redirect_stdout(io.StringIO()) as out:
            exec(compile(above + block[1], str(page), "exec"), namespace)
        printed, flags = out.getvalue(), doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(block[2] or "", printed, flags), printed


@each_page
def test_code_blocks_print_the_text_below_them(page, tmp_path, monkeypatch):
    """A new process has none of the threads that other tests leave, which `tg.jit` would notice."""
    monkeypatch.setenv("MPLBACKEND", "agg")
    subprocess.run([sys.executable, __file__, page], cwd=tmp_path, check=True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for link, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), anchor


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in tg.__all__ if not re.search(rf"tg\.{name}\b", reference)] == []


if __name__ == "__main__":
    run_blocks(Path(sys.argv[1]))
