"""Runs the programs in examples/ as real processes, against a real Redis and the stand-in model."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2

from memstore._messages.text import text_of
from memstore.testing import Reply, StandIn
from support.messages import call, dump

EXAMPLES = Path(__file__).parents[1] / "examples"


def support_agent(request):
    last = text_of(request["messages"][-1])
    if last == "Break.":
        return Reply(status=400)
    return [call("c", "order_status", order_id="A-17")] if "A-17" in last else f"Re: {last}"


def test_the_support_bot_on_two_replicas(processes):
    with StandIn(support_agent, delay=0.02) as model, httpx2.Client(timeout=120, trust_env=False) as http:
        serve = (
            "-m",
            "uvicorn",
            "--app-dir",
            EXAMPLES,
            "support_bot:app",
            "--host",
            "127.0.0.1",
            "--port",
            0,
        )
        replicas = [processes.python(*serve, **model.env) for _ in range(2)]
        chats = [
            re.search(r"running on (\S+)", replica.wait_for("Press CTRL+C").output)[1] + "/chats/ada"
            for replica in replicas
        ]

        def post(chat, text, key=None):
            return http.post(chat, json={"text": text}, headers={"Idempotency-Key": key or text})

        # Each question goes to both replicas at once, as an impatient client's retries would.
        sends = list(itertools.product(["q1", "q2", "q3", "q4"], chats))
        with ThreadPoolExecutor(len(sends)) as pool:
            answers = list(pool.map(lambda send: post(send[1], send[0]).json(), sends))
        assert answers == [{"text": f"Re: {question}"} for question, _ in sends]
        assert (len(model.requests), model.peak_concurrency) == (4, 1)
        texts = [text_of(message) for message in http.get(chats[0]).json()]
        assert len(texts) == 8 and texts[1::2] == [f"Re: {question}" for question in texts[::2]]

        assert post(chats[0], "Break.").status_code == 502
        assert post(chats[1], "Another text", key="q1").status_code == 409
        replicas[0].kill()
        assert "shipped on Monday" in post(chats[1], "Where is A-17?").json()["text"]
        assert "Break." not in dump(model.requests[-1]) and "q1" in dump(model.requests[-1])
        assert (http.delete(chats[1]).status_code, http.get(chats[1]).status_code) == (204, 404)
        assert model.refusals == []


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
