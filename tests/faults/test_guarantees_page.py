"""`docs/guarantees.md` names only tests, settings and faults that exist."""

import re
from pathlib import Path

from chaos.faults import FAULTS
from memstore._settings import AllSettings

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "guarantees.md").read_text()


def test_the_named_tests_exist():
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    named = set(re.findall(r"`(test_\w+)`", PAGE))
    assert len(named) > 20
    assert named - set(re.findall(r"^def (test_\w+)", sources, re.MULTILINE)) == set()


def test_every_promise_names_a_test():
    promises = PAGE.partition("## The promises")[2].partition("\n## ")[0].split("\n### ")[1:]
    assert len(promises) >= 5
    assert [promise for promise in promises if "`test_" not in promise or "Needs" not in promise] == []


def test_the_named_settings_exist_and_every_fault_is_listed():
    names = set(re.findall(r"`(?!test_)([a-z]+(?:_[a-z0-9]+)+)[`=]", PAGE))
    assert names - AllSettings.model_fields.keys() == FAULTS.keys()
