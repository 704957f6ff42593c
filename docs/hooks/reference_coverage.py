"""Fails a strict build if the reference lacks a name in tests/golden/public-names.txt."""

import html
import logging
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig

NAMES = Path(__file__).parents[2] / "tests" / "golden" / "public-names.txt"
PAGES = {
    "C++": ["api/cpp"],
    "C++17": ["api/cpp"],
    "C": ["api/c"],
    "Fortran": ["api/fortran"],
    "Python": ["api/python", "api/integrations"],
    "Commands": ["command-line"],
}


def names_on(page: Path) -> set[str]:
    """Its anchors, which are whole Python names, and its words."""
    source = page.read_text()
    text = html.unescape(re.sub(r"<[^>]*>", "", source)).lower()
    return {*re.findall(r'id="([^"]+)"', source), *re.findall(r"\w+", text)}


def expected(section: str, line: str) -> list[str]:
    name = line.partition("(")[0]
    if section == "Python":
        return [name.removesuffix(".__init__")]  # A class is shown with its constructor.
    if section == "Commands":
        name = re.sub(r" [A-Z]+$| -h --help", "", name)
    return re.findall(r"\w+", re.split(r": | = ", name)[0].lower())


def on_post_build(config: MkDocsConfig) -> None:
    for section, lines in re.findall(r"(?m)^\[(.+)\]\n((?:[^\[].*\n)*)", NAMES.read_text()):
        pages = (Path(config.site_dir, f"{page}.html") for page in PAGES[section])
        shown = set().union(*map(names_on, pages))
        for line in lines.splitlines():
            if not shown.issuperset(expected(section, line)):
                logging.getLogger("mkdocs.hooks").warning("The reference lacks %s", line)
