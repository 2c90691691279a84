"""The manual stays in step with the code."""

import re
from pathlib import Path

import pytest

from bisectperf.cli.app import cli
from bisectperf.config import all_keys
from tests import reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("command", cli.commands.values(), ids=list(cli.commands))
def test_every_command_has_an_example_and_every_flag_a_meaning(command):
    assert "Example" in command.help
    assert [flag for flag, (_, meaning) in reference.flags_of(command).items() if not meaning] == []


def test_every_config_key_has_a_meaning():
    keys = reference.keys_of(all_keys.model(described=True))
    assert [key for key, field in keys if not field.description] == []


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "run `python -m tests.reference`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
