"""The snippets of the README and the manual give what they show."""

import doctest
import re
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
ALL_PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
PAGES = [page for page in ALL_PAGES if ">>>" in page.read_text("utf-8")]
pyplot.switch_backend("agg")


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_snippets(page):
    blocks = re.findall(r"```pycon\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    text = "\n".join(block.replace("\n\n", "\n<BLANKLINE>\n") for block in blocks)
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    result = doctest.DocTestRunner().run(examples)
    pyplot.close("all")
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize("page", sorted(ALL_PAGES), ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", sorted(ALL_PAGES), ids=lambda page: page.name)
def test_no_python_snippet_escapes_being_run(page):
    fences = re.findall(r"^```(\w*)$", page.read_text("utf-8"), re.MULTILINE)
    assert set(fences[::2]) <= {"pycon", "sh"}


def test_the_reference_is_that_of_the_docstrings():
    written = runpy.run_path(str(ROOT / "docs/write_reference.py"))["reference"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == written
