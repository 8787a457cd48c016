import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayeshiv as bh

ROOT = Path(__file__).parents[2]
PAGES = {p.name: p for p in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
CODE = {
    name: blocks
    for name, page in PAGES.items()
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}
REAL = re.compile(r"datasets\.(actg|uti|siv|ddi|macs_)")


@pytest.mark.filterwarnings(
    "ignore::bayeshiv.ConvergenceWarning", "ignore::UserWarning:arviz_stats"
)
@pytest.mark.parametrize("name", CODE)
def test_a_pages_code_runs_from_top_to_bottom(name, brief, request):
    if REAL.search("".join(CODE[name])):
        request.getfixturevalue("real_data")
    names = {"__name__": "__main__"}
    for block in CODE[name]:
        exec(compile(block, name, "exec"), names)
    plt.close("all")
    assert names["bh"] is bh


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_links_lead_somewhere(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page_and_the_reference_every_name():
    readme, api = (PAGES[name].read_text("utf-8") for name in ("README.md", "api.md"))
    assert not [name for name in list(PAGES)[1:] if f"(docs/{name})" not in readme]
    assert not [name for name in bh.__all__ if f"`{name}" not in api]
