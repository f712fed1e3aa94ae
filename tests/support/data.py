"""Data sets that are not distributed with the project. Tests that need one skip without it."""

import json
import os
from pathlib import Path

import pytest


def data_rows(name):
    folder = os.environ.get("MEMSTORE_TEST_DATA")
    if not folder:
        pytest.skip("set MEMSTORE_TEST_DATA to the folder that holds " + name)
    with (Path(folder) / name).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]
