"""Measure memstore beside its peers, on a Redis that is started for the run.

    python -m benchmarks.suite --only append,step

A missed target is reported, not an error. docs/performance.md explains the method.
"""

import argparse
import time
from importlib import import_module

from benchmarks.suite.bench import Invalid, open_bench
from benchmarks.suite.report import Report, check_table, markdown
from memstore import MemStoreError

SECTIONS = ("append", "step")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.suite", description=__doc__)
    parser.add_argument("--only", default=",".join(SECTIONS))
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    whole = Report()
    with open_bench(arguments.quick, None) as bench:
        for name in arguments.only.split(","):
            start = time.monotonic()
            bench.reset()
            report = import_module(f"benchmarks.suite.sections.{name}").run(bench)
            print(
                f"## {name} ({time.monotonic() - start:.0f} s)",
                *map(markdown, report.tables.values()),
                sep="\n\n",
                end="\n\n",
                flush=True,
            )
            whole.extend(report)
    print(markdown(check_table(whole.checks)))


if __name__ == "__main__":
    try:
        main()
    except (Invalid, MemStoreError, OSError) as error:
        raise SystemExit(str(error)) from None
