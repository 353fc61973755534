"""The links, commands, options and configs that the manual shows all exist."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import typer
from markdown_it import MarkdownIt

from rpvnet_plugin.checkpoints.catalog import shipped_configs
from rpvnet_plugin.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "projects/*/README.md")
    for path in sorted(ROOT.glob(pattern))
]
COMMAND = re.compile(r"(?:(?<![\w./-])rpvnet|-m rpvnet_plugin) +([a-z][a-z|]*)(?![\w-])([^#;&\n]*)")


def tokens(text):
    blocks = MarkdownIt().enable("table").parse(text)
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors(text):
    """The headings' ids, as GitHub spells them."""
    found, parsed = [], MarkdownIt().parse(text)
    for opening, heading in zip(parsed, parsed[1:]):
        if opening.type == "heading_open":
            title = "".join(child.content for child in heading.children).lower()
            found.append(re.sub(r"[^\w -]", "", title).replace(" ", "-"))
    return {*found, *(f"{name}-{n}" for name in found for n in range(1, found.count(name)))}


def broken_links(page):
    broken = []
    for token in tokens(page.read_text("utf-8")):
        link = urlsplit(unquote(token.attrs.get("href") or token.attrs.get("src") or ""))
        target = page.parent / link.path if link.path else page
        if not link.scheme and (
            not target.exists()
            or (link.fragment and link.fragment not in anchors(target.read_text("utf-8")))
        ):
            broken.append(link.geturl())
    return broken


def code_of(text):
    pieces = [token.content for token in tokens(text) if token.type in ("fence", "code_inline")]
    return "\n".join(pieces).replace("\\\n", " ")


@pytest.fixture(scope="module")
def options():
    """The spellings of each command's options."""
    return {
        name: {"--help", *(word for p in command.params for word in (*p.opts, *p.secondary_opts))}
        for name, command in typer.main.get_command(app).commands.items()
    }


def unknown_usages(text, options):
    """A synopsis such as `rpvnet train|test` counts for each of its commands."""
    return [
        f"{name} {option}"
        for names, rest in COMMAND.findall(code_of(text))
        for name in names.split("|")
        for option in ("--help", *re.findall(r"(?<![\w-])--[a-z][\w-]*", rest))
        if option not in options.get(name, ())
    ]


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert broken_links(ROOT / page) == []


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_their_options_exist(page, options):
    assert unknown_usages((ROOT / page).read_text("utf-8"), options) == []


@pytest.mark.parametrize("page", [page for page in PAGES if page.startswith("projects/")])
def test_a_projects_configs_exist(page):
    code = code_of((ROOT / page).read_text("utf-8"))
    named = re.findall(
        r"(?<![\w/-])[a-z][a-z0-9_-]*_(?:semantickitti|nuscenes|starter)(?![\w(])", code
    )
    assert named and set(named) <= set(shipped_configs())


def test_the_install_page_lists_every_extra():
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    listed = code_of((ROOT / "docs/install.md").read_text("utf-8")).splitlines()
    assert set(project["optional-dependencies"]) <= set(listed)


def test_the_checks_find_mistakes(tmp_path, options):
    (page := tmp_path / "a.md").write_text(
        "# A `b`, c\n[1](#a-b-c) [2](a.md#d) ![3](e.png) [4](https://example.com/#f)\n"
        "`rpvnet label`\n```\nrpvnet map x --out y \\\n  --tta  # or --fuse\n```\n"
    )
    assert broken_links(page) == ["a.md#d", "e.png"]
    assert unknown_usages(page.read_text(), options) == ["label --help", "map --tta"]
