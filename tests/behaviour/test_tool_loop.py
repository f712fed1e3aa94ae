import asyncio
import contextvars
import threading

import anthropic
import pytest
from anthropic import beta_async_tool, beta_tool
from anthropic.lib.tools import BetaRunnableToolset, ToolError

from memstore import AsyncMemStore, InvalidArgument, TurnLost
from memstore.testing import Reply
from support.bridge import client_for
from support.messages import call, dump, result, text, thinking, user
from support.turns import Boom, said
from support.waiting import wait_until

REQUEST = {"model": "m", "max_tokens": 100}


@beta_tool
def look(city: str = "Oslo"):
    """Look up the weather."""
    return f"rain in {city}"


@pytest.fixture
def session(store):
    return store.session("s", agent="a")


@pytest.fixture
def run(session, model):
    client = client_for(session, model)
    yield lambda prompt="Go", **options: session.run(client, prompt, **REQUEST | options)
    assert model.refusals == []


def results_sent(model):
    return model.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("beta", [{}, {"betas": ["some-beta"]}], ids=["stable", "beta"])
def test_a_turn_runs_to_its_end_with_its_thinking(run, session, model, streaming, beta):
    model.script(
        [thinking(), text("Looking. "), call("c1", city="Bergen"), call("c2")],
        [thinking(), call("c3")],
        "It rains everywhere, I am afraid.",
    )
    shown = []
    answer = run(tools=[look], system="Be brief.", on_text=shown.append if streaming else None, **beta)
    assert (answer.text, answer.stop_reason) == ("It rains everywhere, I am afraid.", "end_turn")
    assert "".join(shown) == ("Looking. " + answer.text if streaming else "")
    last = model.requests[-1]
    assert last["system"] == [text("Be brief.", cache_control={"type": "ephemeral"})]
    assert (last["tools"], len(last["messages"])) == ([look.to_dict()], 5)
    assert dump(last).count('"type": "thinking"') == 2 and "rain in Bergen" in dump(last)
    assert answer.message == list(session.history())[-1].message
    assert session.status().turn_holder is None


def test_calls_run_in_parallel_and_each_result_is_stored_as_it_finishes(run, model, sync_store):
    @beta_tool
    def slow():
        wait_until(
            lambda: [result("c2", "rain in Oslo")] in said(sync_store.session("s")), "the other result"
        )
        return "slow"

    model.script([call("c1", "slow"), call("c2")])
    run(tools=[slow, look], cache=False)
    assert results_sent(model) == [result("c2", "rain in Oslo"), result("c1", "slow")]


def test_whatever_a_tool_does_the_model_hears_of_it(run, model):
    class Refused(ToolError):
        pass

    @beta_tool
    def act(how: str):
        if how == "crash":
            raise Boom("no database")
        if how == "refuse":
            raise Refused([text("not allowed")])
        return {"json": {"n": 1}, "object": object(), "yield": (text(word) for word in "ab")}[how]

    @beta_async_tool
    async def later():
        await asyncio.sleep(0)
        return "awaited"

    hows = ["crash", "refuse", "json", "object", "yield"]
    others = [call("later", "later"), call("unknown", "nope"), call("wrong", "act", how=[1])]
    model.script([*(call(how, "act", how=how) for how in hows), *others])
    assert run(tools=[act, later]).stop_reason == "end_turn"
    got = {block["tool_use_id"]: block for block in results_sent(model)}
    assert {name for name in got if got[name].get("is_error")} == {
        "crash",
        "refuse",
        "object",
        "unknown",
        "wrong",
    }
    assert {name: got[name]["content"] for name in ("crash", "refuse", "json", "yield", "later")} == {
        "crash": "Boom: no database",
        "refuse": [text("not allowed")],
        "json": '{"n":1}',
        "yield": [text("a"), text("b")],
        "later": "awaited",
    }
    assert "The tool ran" in got["object"]["content"] and "no tool named 'nope'" in got["unknown"]["content"]


def test_tools_see_the_callers_context_variables(sync_store, model):
    customer = contextvars.ContextVar("customer")
    customer.set("Ada")
    model.script([call("c1", "who"), call("c2", "who")])
    sync_store.session("s").run(
        model.client(), "Go", tools=[beta_tool(lambda: customer.get(), name="who")], **REQUEST
    )
    assert [block["content"] for block in results_sent(model)] == ["Ada", "Ada"]


def test_mail_is_delivered_between_rounds_and_a_shutdown_is_left(run, session, model, sync_store):
    lead = sync_store.session("s", agent="lead").mailbox

    @beta_tool
    def work():
        lead.send("a", "second mail")
        lead.broadcast("stop", kind="shutdown")
        return "done"

    lead.send("a", "first mail")
    model.script([call("c", "work")])
    run(tools=[work])
    first, second = (request["messages"] for request in model.requests)
    assert "first mail" in dump(first[-1])
    assert second[-2] == user(result("c")) and "second mail" in dump(second[-1])
    assert [mail.kind for mail in session.mailbox.receive()] == ["shutdown"]


def test_a_paused_reply_is_resumed_with_no_mail_in_its_way(run, session, model, sync_store):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    model.script(Reply([text("Searching."), search], stop_reason="pause_turn"), "Found.")
    answer = run(on_text=lambda _: sync_store.session("s", agent="lead").mailbox.send("a", "news"))
    assert answer.text == "Found."
    assert [message["role"] for message in model.requests[-1]["messages"]] == ["user", "assistant"]
    assert session.mailbox.deliver()[0].body == "news"


def test_a_pause_for_the_servers_compaction_is_not_the_end(run, model):
    model.script(
        Reply([{"type": "compaction", "content": "So far."}], stop_reason="compaction"), "The answer."
    )
    assert run().text == "The answer."
    assert model.requests[-1]["messages"][-1]["role"] == "assistant"


def test_a_container_is_carried_from_round_to_round(sync_store, model):
    client = model.client()
    create = client.messages.create

    def with_container(**request):
        reply = create(**request)
        reply.container = anthropic.types.Container.construct(id="box")
        return reply

    client.messages.create = with_container
    model.script([call("c")])
    sync_store.session("s").run(client, "Go", tools=[look], container={"skills": []}, **REQUEST)
    assert [request["container"] for request in model.requests] == [
        {"skills": []},
        {"skills": [], "id": "box"},
    ]


def test_the_calls_of_a_cut_off_reply_are_not_run(run, session, model):
    model.script(Reply([call("c")], stop_reason="max_tokens"))
    assert run(tools=[look]).stop_reason == "max_tokens"
    assert said(session)[-1] == [result("c", "Not run: the reply ended with max_tokens.", is_error=True)]


def test_a_reply_that_failed_its_schema_is_discarded_and_not_bought_again(run, session, model):
    model.script(Reply([call("c")], stop_reason="schema_enforcement_failed"))
    answer = run(tools=[look])
    assert (answer.stop_reason, answer.message) == ("schema_enforcement_failed", None)
    assert (said(session), len(model.requests)) == ([], 1)


@pytest.mark.parametrize(
    "failure", [Reply(status=529), Reply("x" * 200, disconnect=True)], ids=["529", "cut"]
)
@pytest.mark.parametrize("on_text", [None, len], ids=["plain", "streaming"])
def test_a_model_error_before_the_reply_leaves_nothing(run, session, model, failure, on_text):
    model.script(failure)
    with pytest.raises(Exception, match=r"(?i)overloaded|connection"):
        run(on_text=on_text)
    assert (said(session), session.status().turn_holder) == ([], None)


def test_a_repeated_key_neither_runs_a_tool_nor_pays_twice(run, session, model):
    model.script([call("c")], Reply(status=529), "Rain.")
    with pytest.raises(anthropic.OverloadedError):
        run(tools=[look], key="r")
    answer = run(tools=[look], key="r")
    shown = []
    assert run(tools=[look], key="r", on_text=shown.append) == answer
    assert (shown, len(model.requests), len(said(session))) == (["Rain."], 3, 4)


def test_max_rounds_stops_the_loop_where_it_can_go_on(run, session, model):
    model.script([call("c1")], [call("c2")], "Done.")
    assert run(tools=[look], max_rounds=2, key="r").stop_reason == "max_rounds"
    assert said(session)[-1] == [result("c2", "rain in Oslo")]
    assert run(tools=[look], key="r").text == "Done."


def test_a_tool_or_caller_that_changes_what_it_is_given_does_no_harm(run, session, model):
    class Greedy:
        name = "look"
        to_dict = staticmethod(look.to_dict)

        def call(self, given):
            given.clear()
            return "ok"

    model.script([call("c", city="Oslo")], "Done.")
    assert run(tools=[Greedy()], max_rounds=1, key="r").message["content"] == [call("c", city="Oslo")]
    run(key="r").message["content"].clear()
    assert run(key="r").text == "Done."


def test_a_lost_lease_ends_the_loop(run, model, db):
    model.script([call("c1", "lose"), call("c2", "lose")])
    with pytest.raises(TurnLost):
        run(tools=[beta_tool(lambda: db.delete("memstore:{s}:turn"), name="lose")])
    assert len(model.requests) == 1


def test_bad_arguments_are_refused_before_the_turn(run, session, model, db):
    class Toolset(BetaRunnableToolset):
        to_dict = call = close = None

    for options in (
        {"tools": [len]},
        {"tools": look},
        {"tools": [Toolset()]},
        {"stream": True},
        {"max_rounds": 0},
    ):
        with pytest.raises(InvalidArgument):
            run(**options)
    right = client_for(session, model)
    wrong = model.async_client() if isinstance(right, anthropic.Anthropic) else model.client()
    for client, request in ((wrong, REQUEST), ("Go", REQUEST), (right, {"model": "m"})):
        with pytest.raises(InvalidArgument, match=r"client must be|needs max_tokens"):
            session.run(client, **request)
    assert db.keys() == []


def test_cancellation_reaches_the_tools_and_keeps_finished_results(url, model, sync_store):
    stopped = threading.Event()

    @beta_async_tool
    async def endless():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async def main():
        async with AsyncMemStore(url) as store, model.async_client() as client:
            task = asyncio.create_task(store.session("s").run(client, "Go", tools=[look, endless], **REQUEST))
            await asyncio.to_thread(wait_until, lambda: len(said(watcher)) == 3, "the first result")
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert stopped.is_set()

    watcher = sync_store.session("s")
    model.script([call("c1"), call("c2", "endless")])
    asyncio.run(main())
    assert "rain in Oslo" in dump(watcher.context()) and "outcome unknown" in dump(watcher.context())
    assert watcher.status().turn_holder is None
