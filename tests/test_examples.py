"""Runs the programs in examples/ as real processes, against a real Redis and the stand-in model."""

import re
from pathlib import Path

from memstore._messages.text import text_of

EXAMPLES = Path(__file__).parents[1] / "examples"


def speeches(process):
    return re.findall(r"^(?:planner|critic): .*", process.finish(), re.MULTILINE)


def test_the_planner_and_the_critic(processes, model, sync_store):
    def start(role):
        return processes.python(EXAMPLES / "planner_critic.py", role, "trip", **model.env)

    earlier = {role: sync_store.session("trip", agent=role).mailbox for role in ("planner", "critic")}
    earlier["critic"].receive()
    earlier["planner"].broadcast("An earlier team's, which must not stop this one.", kind="shutdown")

    model.script("Plan one.", "Too vague.", "Plan two.", "APPROVED")
    critic, planner = start("critic"), start("planner")
    assert speeches(planner) == ["planner: Plan one.", "planner: Plan two."]
    assert speeches(critic) == ["critic: Too vague.", "critic: APPROVED"]
    for request, own, others in (
        (model.requests[2], "Plan one.", '<agent name="critic">Too vague.</agent>'),
        (model.requests[3], "Too vague.", '<agent name="planner">Plan two.</agent>'),
    ):
        assert [text_of(message) for message in request["messages"] if message["role"] == "assistant"] == [
            own
        ]
        assert others in [text_of(message) for message in request["messages"] if message["role"] == "user"]
    assert model.refusals == []
