"""`python -m chaos` is the long run, unless another command is named. Each exits with 1 if it fails."""

import argparse
import itertools
import math
import os
import secrets
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from chaos import soak, takeover
from chaos.cast import Plan
from chaos.failovers import fail_over_in_a_row
from chaos.faults import FAULTS, faults_for
from chaos.run import run
from chaos.sabotage import MUTATIONS
from chaos.stages import STAGES
from chaos.storage import STORAGES


def _listed(counts):
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())) or "none"


def _show(title, report):
    print(f"{title}: {report.outcomes.total():,} calls ({_listed(report.outcomes)})")
    print(f"  {report.faults.total():,} faults: {_listed(report.faults)}")
    print(f"  errors: {_listed(report.errors)}")
    print(
        f"  checked {report.messages:,} messages, {report.mails:,} mails, {report.contexts:,} contexts and "
        f"{report.checkpoints:,} checkpoints; {report.lost_replies:,} replies were lost"
    )
    print(f"  {report.model_calls:,} model calls")
    if report.live:
        print(f"  live turns: {_listed(report.live)}")
    if report.storage:
        print(f"  storage: {_listed(report.storage)}")
    if report.stock_summaries or report.stock_restarts:
        print(
            f"  the stock RQ worker: {report.stock_summaries:,} summaries, {report.stock_restarts:,} restarts"
        )
    print(f"  violations: {_listed(report.rules_broken)}")
    shown = Counter()
    for violation in report.violations:
        rule = violation.partition(":")[0]
        shown[rule] += 1
        if shown[rule] <= 5:
            print(f"    {violation}")
    return not report.violations


def long_run(options, directory):
    print(f"seed {options.seed}")
    parts = list(itertools.product(options.topology or STAGES, options.storage or ("plain", "both")))
    passed = True
    wanted = [
        name for name in options.only or FAULTS if not options.only_live or FAULTS[name].lane != "agents"
    ]
    for topology, storage in parts:
        plan = Plan(
            topology=topology,
            storage=storage,
            seed=options.seed,
            faults=tuple(name for name in faults_for(topology, storage=storage) if name in wanted),
            calls=math.ceil(options.calls / len(parts)),
            least_faults=math.ceil(options.faults / len(parts)),
            round_calls=options.round_calls,
            agents=0 if options.only_live else 4,
            clients=4,
            talkers=2,
            watchers=2,
            stock_worker=not options.no_stock_worker,
            sessions=6,
            without=options.without,
        )
        if plan.faults:
            passed &= _show(f"{topology}, {storage}", run(plan, directory / f"{topology}-{storage}"))
    return passed & dead_worker(options, directory)


def failovers(options, directory):
    def progress(number):
        print(f"failover {number} of {options.count}")

    print(f"seed {options.seed}")
    report = fail_over_in_a_row(
        directory / "failovers", options.count, options.seed, options.without, progress
    )
    return _show(f"{options.count} failovers", report)


def dead_worker(options, directory):
    seconds = takeover.seconds_to_take_over(directory / "takeover", options.lock_ttl)
    print(f"a dead worker's session was finished after {seconds:.1f} s, with lock_ttl {options.lock_ttl:g} s")
    return seconds <= options.lock_ttl + takeover.ALLOWED_SECONDS


def long_soak(options, directory):
    report, levels, slowest_exit = soak.soak(directory, options.minutes * 60)
    for name, figures in levels.items():
        changes = (f"{what} {early:.4g} -> {late:.4g}" for what, (early, late) in figures.items())
        print(f"{name}: {', '.join(changes)}")
    print(f"the slowest exit after SIGTERM took {slowest_exit:.1f} s")
    return _show(f"{options.minutes:g} minutes", report)


def main():
    commands = {"run": long_run, "soak": long_soak, "failovers": failovers, "takeover": dead_worker}
    parser = argparse.ArgumentParser("python -m chaos", description=__doc__)
    parser.add_argument("command", nargs="?", choices=commands, default="run")
    parser.add_argument("--topology", action="append", choices=STAGES, help="may be repeated (all)")
    parser.add_argument("--storage", action="append", choices=STORAGES, help="may be repeated (plain, both)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="of the schedule (random)")
    parser.add_argument("--calls", type=int, default=105_000, help="at least, in all (%(default)s)")
    parser.add_argument("--faults", type=int, default=210, help="at least, in all (%(default)s)")
    parser.add_argument(
        "--only", action="append", choices=FAULTS, metavar="FAULT", help="may be repeated (all)"
    )
    parser.add_argument("--round-calls", type=int, default=5000, help="between like faults (%(default)s)")
    parser.add_argument("--only-live", action="store_true", help="run talkers and watchers, but no agents")
    parser.add_argument("--no-stock-worker", action="store_true", help="run no stock RQ worker")
    parser.add_argument("--count", type=int, default=50, help="of the failovers (%(default)s)")
    parser.add_argument("--without", choices=MUTATIONS, help="take out a safeguard, to see the run fail")
    parser.add_argument("--lock-ttl", type=float, default=30, help="for the takeover (%(default)s)")
    parser.add_argument("--minutes", type=float, default=30, help="of the soak (%(default)s)")
    options = parser.parse_args()

    # The processes must see neither the developer's settings and credentials, nor a `.env`.
    for name in [name for name in os.environ if name.startswith(("MEMSTORE_", "ANTHROPIC_", "OPENAI_"))]:
        del os.environ[name]
    directory = Path(tempfile.mkdtemp(prefix="memstore-chaos-"))
    os.chdir(directory)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the processes are ended too.
    sys.stdout.reconfigure(line_buffering=True)
    print(f"histories and logs are in {directory}, which is kept if the run fails")
    if not commands[options.command](options, directory):
        sys.exit("FAILED")
    shutil.rmtree(directory)
    print("passed")


if __name__ == "__main__":
    main()
