"""What the README and docs/ point to exists."""

import functools
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PACKAGES = ("am_client", "nm", "rm", "treadle", "yarn_common")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@functools.cache
def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text("utf-8"))


def links(page):
    """Each as the file that it leads to, and the anchor."""
    found = (target.partition("#") for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in target)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in found]


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_and_anchors_lead_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


@each_page
def test_the_files_that_a_page_names_exist(page):
    folders = "|".join(("conf", "docs", "examples", "tests", "tools", *PACKAGES))
    named = re.findall(rf"`((?:{folders})/[\w./*-]*)", prose(page))
    assert [name for name in named if not any(ROOT.glob(name))] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}


def test_every_variable_is_documented_or_is_ours_alone():
    def variables(paths):
        return {name for path in paths for name in re.findall(r"\bTREADLE_[A-Z_]+", path.read_text("utf-8"))}

    in_source = variables(path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    assert in_source - {"TREADLE_ALIAS_", "TREADLE_JOB_V", "TREADLE_VENV"} == variables(PAGES)
