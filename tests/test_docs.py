"""The manual's code runs, its commands and options exist, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from roads import straight
from typer.main import get_command

from world4scorer.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run(page, run, town_scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for link, target in (("prepared/navtest", town_scenes.path), ("runs/paper", run)):
        Path(link).parent.mkdir()
        Path(link).symlink_to(target)
    tokens, plans = list(town_scenes)[:2], np.array([straight(), straight(5)])
    given = {"token": tokens[0], "tokens": tokens, "plan": plans[0], "plans": plans, "proposals": [plans, plans]}
    given.update(dict.fromkeys(("front", "back", "left", "right"), np.zeros((90, 160, 3), np.uint8)), now_us=0)
    for block in blocks(page, "python"):
        exec(block, given)
    assert {"outcomes", "observation", "scene"} & given.keys()


def test_every_printed_command_parses():
    commands = get_command(app).commands
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    text = text.replace("$OPTIONS", re.search(r'OPTIONS="(.*)"', text)[1])
    lines = re.findall(r"(?:^| )w4s (.*)", text, re.MULTILINE) + [
        re.search(r"Example: w4s (.*)", one.help)[1] for one in commands.values()
    ]
    assert len(lines) > 60
    for name, *words in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor
