"""Measure memstore beside its peers, on a Redis that is started for the run.

A missed target is printed, but is no error and stays off the page. docs/benchmarks.md explains the method.
"""

import argparse
import signal
import sys
import time
from pathlib import Path

from benchmarks.suite import page
from benchmarks.suite.bench import Bench, Invalid, Skipped, open_bench
from benchmarks.suite.peers import PACKAGES
from benchmarks.suite.report import Report, check_table, markdown
from benchmarks.suite.sections import (
    adapter,
    append,
    client,
    compression,
    history,
    load,
    memory,
    owners,
    profile,
    race,
    scripts,
    search,
    sessions,
    step,
    storage,
    tail,
    tokens,
    watchers,
    workers,
)
from memstore import MemStoreError

# `sessions` is last, because it counts the KEYS commands of the whole run.
_MODULES = (
    append,
    step,
    profile,
    load,
    adapter,
    history,
    scripts,
    tail,
    memory,
    compression,
    workers,
    client,
    tokens,
    race,
    owners,
    watchers,
    search,
    storage,
    sessions,
)
SECTIONS = {module.__name__.rpartition(".")[2]: module for module in _MODULES}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.suite", description=__doc__)
    parser.add_argument("--only", metavar="A,B", help=f"some of the sections: {', '.join(SECTIONS)}")
    parser.add_argument("--quick", action="store_true", help="small sizes and few samples")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help=f"the folder that holds {tokens.FILE}")
    parser.add_argument("--write", action="store_true", help="put the figures in docs/benchmarks.md")
    arguments = parser.parse_args()

    arguments.names = arguments.only.split(",") if arguments.only else list(SECTIONS)
    if unknown := [name for name in arguments.names if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; the sections are {', '.join(SECTIONS)}")
    if sys.platform != "linux":
        parser.error("the suite reads /proc, so it runs on Linux alone")
    if arguments.data:
        arguments.data = arguments.data.resolve()
        if not (arguments.data / tokens.FILE).is_file():
            parser.error(f"there is no {tokens.FILE} in {arguments.data}")
    if arguments.write and (arguments.only or arguments.quick):
        parser.error("the page shows one full run, so --write cannot go with --only or --quick")
    if missing := ", ".join(name for name in PACKAGES if name not in page.installed(PACKAGES)):
        problem = f"these peers are not installed: {missing}. See benchmarks/requirements.txt"
        if arguments.write:
            parser.error(problem)
        print(f"Note: {problem}.")
    return arguments


def _run_section(name: str, bench: Bench) -> Report:
    print(f"\n## {name}\n", flush=True)
    start = time.monotonic()
    bench.reset()
    try:
        report: Report = SECTIONS[name].run(bench)
    except Skipped as reason:
        print(f"Skipped: {reason}.")
        return Report()
    print(
        *map(markdown, report.tables.values()), f"({time.monotonic() - start:.0f} s)", sep="\n\n", flush=True
    )
    return report


def main() -> None:
    arguments, whole = _arguments(), Report()
    with open_bench(arguments.quick, arguments.data) as bench:
        setup = page.describe(bench)
        print(setup)
        for name in arguments.names:
            whole.extend(_run_section(name, bench))
    print("\n## targets", markdown(check_table(whole.checks)), sep="\n\n")
    print(f"\n{sum(check.met for check in whole.checks)} of {len(whole.checks)} met.")
    if arguments.write:
        page.write(whole, setup)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that Redis and the workers are stopped.
    try:
        main()
    except (Invalid, MemStoreError, OSError) as error:
        raise SystemExit(str(error)) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
