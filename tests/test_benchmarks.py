"""The benchmark suite runs, and its own arithmetic is right. No time is checked."""

import re
import shutil
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.suite import page
from benchmarks.suite.race.ledger import Ledger
from benchmarks.suite.report import Check, Report
from benchmarks.suite.sections.race import audit
from benchmarks.suite.sections.tokens import Bill
from benchmarks.suite.sections.workers import steady_rate
from support.messages import chat


def suite(processes, *arguments):
    return processes.python("-m", "benchmarks.suite", *arguments, PYTHONPATH=Path(__file__).parents[1])


@pytest.mark.long
def test_a_quick_run(processes):
    output = suite(processes, "--quick", "--only", "append,step,memory,tokens").finish()
    assert re.search(r"Append: round trips +\| 1 +\| at most 1 +\| met", output)
    assert re.search(r"Step at 500, memstore, cold: time against the fastest peer.*\| \d+\.\d\d×", output)
    assert re.search(r"Chat of \d+ bytes, against its JSON +\| \d\.\d\d×", output)
    assert "Skipped: give --data" in output


def test_part_of_a_run_is_not_written_to_the_page(processes):
    assert "cannot go with --only" in suite(processes, "--only", "append", "--write").finish(2)


def test_writing_changes_only_what_is_between_the_markers(tmp_path):
    copy = Path(shutil.copy(page.PAGE, tmp_path))
    report = Report(
        [Check("Fast", 1.9, "at most", 2), Check("Slow", 2.1, "at most", 2)],
        {"append": [["What", "µs"], ["An append", "12"]]},
        figures=defaultdict(lambda: 0.5),
        bars={"A <panel>": {"memstore": 0.001, "other": 0.004}},
    )
    page.write(report, "A machine.", copy)
    assert re.search(r"\| An append +\| 12 +\|", copy.read_text())
    assert not re.search(r"Fast|Slow|\bmet\b|missed", copy.read_text())
    generated = re.compile(r"<!-- (append|setup|capacity|million) -->.*?<!-- /\1 -->", re.DOTALL)
    assert generated.sub("", copy.read_text()) == generated.sub("", page.PAGE.read_text())
    _, short, long = ElementTree.parse(copy.with_suffix(".svg")).findall("{*}rect")
    assert int(long.get("width")) == pytest.approx(4 * int(short.get("width")), abs=2)


def test_the_audit_finds_a_lost_message_and_one_summarised_twice():
    ledger = Ledger()
    ledger.summarize("MSG-w-0-q MSG-w-0-a", "")  # Overwritten by the next, which never saw the answer.
    summary = ledger.summarize("MSG-w-0-q", "")
    outcome = audit(["w-0-q", "w-0-a", "w-1-q"], ledger, summary, "MSG-w-1-q")
    assert (outcome.lost, outcome.twice) == (1, 1)


def test_the_cache_serves_a_request_that_grew_and_not_one_that_slid():
    history, bill = chat(40), Bill()
    bill.request(history[:-2], "Be brief.")
    first = bill.sent
    bill.request(history, "Be brief.")
    bill.request(history[2:], "Be brief.")
    assert bill.cached == first


def test_a_rate_does_not_depend_on_where_the_waves_fall():
    waves = [start + 2 * wave for start in (0, 0.1, 0.2, 1.9) for wave in range(3 + (start < 1))]
    assert steady_rate(waves, threads=4) == pytest.approx(4 / 2)
