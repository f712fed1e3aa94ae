"""Puts a run's figures into the manual's page, between its markers, and draws the chart beside it."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks.suite.bench import ROOT, Bench, require
from benchmarks.suite.capacity import capacity_tables
from benchmarks.suite.chart import bar_chart
from benchmarks.suite.peers import PACKAGES
from benchmarks.suite.report import Report, markdown

PAGE = ROOT / "docs" / "benchmarks.md"


def installed(packages: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for name in packages:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def describe(bench: Bench) -> str:
    """The machine and the software."""
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    server = bench.db.info("server")
    machine = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    software = {"Python": platform.python_version(), "Redis": server["redis_version"]}
    software |= installed(("redis", "hiredis", *PACKAGES))
    listed = ", ".join(f"{name} {number}" for name, number in software.items())
    return f"Measured on {machine}, under Linux, with {listed.replace(' redis ', ' redis-py ')}."


def write(report: Report, setup: str, page: Path = PAGE) -> None:
    tables = report.tables | capacity_tables(report.figures)
    chart = page.with_suffix(".svg")
    image = f"![The time for a step with memstore, bare redis-py and three other libraries]({chart.name})"
    blocks = {name: markdown(table) for name, table in tables.items()} | {"setup": f"{setup}\n\n{image}"}
    text = page.read_text(encoding="utf-8")
    for name, block in blocks.items():
        start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
        before, _, rest = text.partition(start)
        _, found, after = rest.partition(end)
        require(found, f"{page} needs the lines {start.strip()} and {end}; nothing was written")
        text = f"{before}{start}\n{block}\n\n{end}{after}"
    chart.write_text(bar_chart(report.bars), encoding="utf-8")
    page.write_text(text, encoding="utf-8")
