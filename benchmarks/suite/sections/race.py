"""Agent processes share one session while it is compacted. What is lost, and what is summarised twice?"""

from contextlib import ExitStack, closing
from importlib.util import find_spec
from typing import Any, NamedTuple
from uuid import uuid4

from benchmarks.suite.bench import Bench, require, wait_until
from benchmarks.suite.peers import OpenAIAgents
from benchmarks.suite.race import agents
from benchmarks.suite.race.agents import AUTOMATIC, MANUAL, OURS
from benchmarks.suite.race.ledger import Ledger, labels
from benchmarks.suite.race.responses import responses_api
from benchmarks.suite.report import Check, Report
from memstore import MemStore
from memstore.testing import StandIn


class Team(NamedTuple):
    agents: int
    turns: int
    pause: float
    """The longest wait before a turn."""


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


def _run_agents(bench: Bench, way: str, session_id: str, team: Team, **env: str) -> list[str]:
    with ExitStack() as stack:
        command = ("-m", agents.__name__, way, session_id)
        children = [
            stack.enter_context(bench.python(*command, f"agent{number}", team.turns, team.pause, **env))
            for number in range(team.agents)
        ]
        for child in children:
            child.wait_for("ready")
        for child in children:
            child.close_input()
        acknowledged = [label for child in children for label in labels(child.finish())]
    require(len(acknowledged) == 4 * team.turns * team.agents, "an agent did not report each message once")
    return acknowledged


def _memstore(bench: Bench, team: Team) -> Outcome:
    ledger = Ledger()

    def respond(request: dict[str, Any]) -> str:
        previous, _, transcript = request["messages"][0]["content"].partition("<transcript>")
        return ledger.summarize(transcript, previous)

    with MemStore(bench.url) as store, StandIn(respond) as model:
        session = store.session()
        with bench.workers(3, "--concurrency", 4, **model.env):
            acknowledged = _run_agents(bench, OURS, session.id, team)
            wait_until(session.summaries, "a summary")
        newest = session.summaries()[-1]
        return audit(
            acknowledged, ledger, newest.text, [e.message for e in session.history(start=newest.end)]
        )


def _openai_agents(bench: Bench, way: str, team: Team) -> Outcome:
    ledger, session_id = Ledger(), uuid4().hex
    with responses_api(ledger) as url, closing(OpenAIAgents(bench.url)) as reader:
        env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "stand-in-key"}
        acknowledged = _run_agents(bench, way, session_id, team, **env)
        reader.open(session_id)
        items = reader.loop.run_until_complete(reader.read())
    return audit(acknowledged, ledger, items, items)


def run(bench: Bench) -> Report:
    busy, relaxed, alone = Team(4, bench.size(40, 8), 0.2), Team(4, 12, 2), Team(1, 12, 0)
    races = [
        (busy, OURS),
        (busy, AUTOMATIC),
        (busy, MANUAL),
        (relaxed, OURS),
        (relaxed, AUTOMATIC),
        (alone, AUTOMATIC),
    ]
    outcomes = {
        (team, way): _memstore(bench, team) if way == OURS else _openai_agents(bench, way, team)
        for team, way in bench.size(races, [(busy, OURS), (alone, AUTOMATIC)])
        if way == OURS or find_spec("agents")
    }
    table = [["Agents", "Compaction", "Messages", "Summaries", "Summarised", "Lost", "Summarised twice"]]
    for (team, way), outcome in outcomes.items():
        pauses = f", pausing up to {team.pause} s" if team.pause else ""
        table.append([f"{team.agents}{pauses}", way, *map(str, outcome)])
    faults = sum(outcome.lost + outcome.twice for (_, way), outcome in outcomes.items() if way == OURS)
    what = "Messages lost or summarised twice, with 4 agents and 3 workers"
    return Report([Check(what, faults, "at most", 0, "{:.0f}")], {"race": table})
