"""Agent processes share one session while it is compacted. What is lost, and what is summarised twice?"""

from contextlib import ExitStack, closing
from importlib.util import find_spec
from typing import Any, NamedTuple
from uuid import uuid4

from benchmarks.suite.bench import Bench, require, wait_until
from benchmarks.suite.peers import OpenAIAgents
from benchmarks.suite.race import agents
from benchmarks.suite.race.ledger import Ledger, labels
from benchmarks.suite.race.responses import responses_api
from benchmarks.suite.report import Check, Report
from memstore import MemStore
from memstore.testing import StandIn


class Outcome(NamedTuple):
    acknowledged: int
    summaries: int
    summarised: int
    lost: int
    twice: int


def audit(acknowledged: list[str], ledger: Ledger, summary: object, messages: object) -> Outcome:
    """A message is lost if it is neither among the final messages nor behind the final summary."""
    lost = set(acknowledged) - ledger.covered(summary) - set(labels(messages))
    twice = sum(times > 1 for times in ledger.shown.values())
    return Outcome(len(acknowledged), len(ledger.tickets), len(ledger.shown), len(lost), twice)


def _run_agents(bench: Bench, library: str, session_id: str, names: str, **env: str) -> list[str]:
    turns = bench.size(40, 8)
    with ExitStack() as stack:
        command = ("-m", agents.__name__, library, session_id)
        children = [stack.enter_context(bench.python(*command, name, turns, **env)) for name in names]
        for child in children:
            child.wait_for("ready")
        for child in children:
            child.close_input()
        acknowledged = [label for child in children for label in labels(child.finish())]
    require(len(acknowledged) == 4 * turns * len(names), "an agent did not report each of its messages once")
    return acknowledged


def _memstore(bench: Bench, names: str) -> Outcome:
    ledger = Ledger()

    def respond(request: dict[str, Any]) -> str:
        previous, _, transcript = request["messages"][0]["content"].partition("<transcript>")
        return ledger.summarize(transcript, previous)

    with MemStore(bench.url) as store, StandIn(respond) as model:
        session = store.session()
        with bench.workers(3, "--concurrency", 4, **model.env):
            acknowledged = _run_agents(bench, "memstore", session.id, names)
            wait_until(session.summaries, "a summary")
        newest = session.summaries()[-1]
        return audit(
            acknowledged, ledger, newest.text, [e.message for e in session.history(start=newest.end)]
        )


def _openai_agents(bench: Bench, names: str) -> Outcome:
    ledger, session_id = Ledger(), uuid4().hex
    with responses_api(ledger) as url, closing(OpenAIAgents(bench.url)) as reader:
        env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "stand-in-key"}
        acknowledged = _run_agents(bench, reader.name, session_id, names, **env)
        reader.open(session_id)
        items = reader.loop.run_until_complete(reader.read())
    return audit(acknowledged, ledger, items, items)


def run(bench: Bench) -> Report:
    ours = _memstore(bench, "wxyz")
    outcomes = {"memstore, 4 agents and 3 workers": ours}
    if find_spec("agents"):
        outcomes["openai-agents, 4 agents"] = _openai_agents(bench, "wxyz")
        outcomes["openai-agents, 1 agent"] = _openai_agents(bench, "w")
    table = [["One session", "Messages", "Summaries", "Messages summarised", "Lost", "Summarised twice"]]
    table += [[name, *map(str, outcome)] for name, outcome in outcomes.items()]
    what = "Messages lost or summarised twice, with 4 agents and 3 workers"
    return Report([Check(what, ours.lost + ours.twice, "at most", 0, "{:.0f}")], {"race": table})
