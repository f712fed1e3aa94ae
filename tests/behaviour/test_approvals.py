"""Calls that wait for a person."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import anyio
import pytest

from memstore import AsyncMemStore, Conflict, IncompatibleData, InvalidArgument, SessionNotFound
from memstore.testing import Reply, check_request
from support.bridge import client_for
from support.messages import blocks, call, chat, dump, text, thinking
from support.stored import contents, keys_holding
from support.waiting import wait_until

MODEL = {"model": "claude-sonnet-5", "max_tokens": 999}
ASKS = [thinking(), text("I will refund it."), call("a", "look"), call("b", "refund", amount=40)]


class Shop:
    def __init__(self, session, model):
        self.session, self.model, self.refunds = session, model, []

        @anthropic.beta_tool
        def refund(amount: int) -> str:
            """Pay back."""
            self.refunds.append(amount)
            return f"Paid {amount}."

        @anthropic.beta_tool
        def look() -> str:
            """Look."""
            return "A parcel."

        self.options = {"tools": [refund, look], "needs_approval": ["refund"], **MODEL}

    def run(self, *prompt, **options):
        return self.session.run(client_for(self.session, self.model), *prompt, **self.options | options)

    def ask(self, reply=ASKS, **options):
        self.model.script(reply)
        assert self.run("Refund me.", **options).stop_reason == "pending"
        return self.session.pending_calls()[-1]["id"]


@pytest.fixture
def shop(session, model):
    yield Shop(session, model)
    assert model.refusals == []


def results(request):
    return {block["tool_use_id"]: block["content"] for block in blocks(request, "tool_result")}


def test_an_approved_call_runs_once_and_its_result_goes_in_its_place(shop, session, model, db):
    id = shop.ask(key="k")
    assert session.pending_calls() == [call(id, "refund", amount=40)] and shop.refunds == []
    assert (session.status().pending, session.status().turn_holder) == (1, None)
    said = results(session.context())
    assert said["a"] == "A parcel." and "has not run" in said["b"] and "may or may not" not in said["b"]
    for again in (shop.run(), shop.run("Refund me.", key="k")):
        assert (again.stop_reason, again.text, len(model.requests)) == ("pending", "I will refund it.", 1)

    assert [session.approve(id), session.approve(id), session.pending_calls()] == [True, False, []]
    model.script("It is paid.")
    assert [shop.run().text, shop.run().text, shop.run("Refund me.", key="k").text] == ["It is paid."] * 3
    assert (shop.refunds, results(model.requests[-1])) == ([40], {"a": "A parcel.", "b": "Paid 40."})
    assert len(model.requests) == 2 and blocks(model.requests[-1], "thinking")
    assert session.approve(id) is False and db.hget("memstore:{s}:state", "format") == "1"
    with pytest.raises(Conflict, match="already been approved"):
        session.deny(id)


def test_a_denial_says_plainly_that_nothing_ran(shop, session, model):
    id = shop.ask()
    session.deny(id, "Over the limit.")
    with pytest.raises(Conflict, match="already been denied"):
        session.approve(id)
    events = list(session.stream(client_for(session, model), **shop.options))
    assert (events[0].kind, events[0].call["id"], events[0].result["is_error"]) == ("result", id, True)
    said = results(model.requests[-1])["b"]
    assert "did not run" in said and "Over the limit." in said and shop.refunds == []


@pytest.mark.parametrize("decision", ["approve", "deny"])
@pytest.mark.parametrize("compacted", [False, True])
def test_after_the_conversation_has_gone_on_the_outcome_comes_at_the_end(
    shop, session, model, compacted, decision
):
    id, summarised = shop.ask(), []
    assert shop.run("And my other order?").stop_reason == "end_turn" and shop.run().stop_reason == "pending"
    before = session.context(prefill=True).messages
    if compacted:
        session.append(*chat(8))
        assert session.compact(lambda request: summarised.append(request.transcript()) or "Short.")
        assert "NOT run" in summarised[0] and len(session.pending_calls()) == 1
    getattr(session, decision)(id)
    assert shop.run().stop_reason == "end_turn"
    last = dump(model.requests[-1]["messages"][-1])
    assert (
        "refund" in last and "40" in last and ("Paid 40." if decision == "approve" else "did not run") in last
    )
    assert "outcome unknown" not in dump(model.requests[-1]) and shop.refunds == [40] * (
        decision == "approve"
    )
    assert compacted or session.context().messages[: len(before)] == before


def test_a_batch_is_answered_once_all_of_it_is_decided(shop, session, model):
    shop.ask(
        [call("a", "refund", amount=1), call("b", "refund", amount=2), call("c", "refund", amount=0)],
        needs_approval=lambda block: block["input"]["amount"] > 0,
    )
    first, second = (block["id"] for block in session.pending_calls())
    session.approve(second)
    assert (shop.run().stop_reason, shop.refunds, len(model.requests)) == ("pending", [0, 2], 1)
    session.deny(first)
    assert shop.run().stop_reason == "end_turn" and results(model.requests[-1])["b"] == "Paid 2."


def test_a_decision_is_bound_to_one_call_though_the_model_reuses_its_id(shop, session, model):
    first = shop.ask([call("b", "refund", amount=1)])
    second = shop.ask([call("b", "refund", amount=1000), call("b", "look")])
    session.approve(first)
    shop.run()
    assert shop.refunds == [1] and first != second and len(session.pending_calls()) == 2
    for wrong in ("b", "other"):
        with pytest.raises(InvalidArgument, match="no call"):
            session.approve(wrong)
    assert "outcome unknown" not in dump(session.context())


def test_a_result_stays_when_the_model_then_fails(shop, session, model):
    session.approve(shop.ask())
    model.script(Reply(status=529))
    with pytest.raises(anthropic.APIStatusError):
        shop.run()
    assert shop.run().stop_reason == "end_turn"
    assert (shop.refunds, results(model.requests[-1])["b"]) == ([40], "Paid 40.")


def test_a_mistake_in_the_arguments_neither_runs_a_call_nor_uses_up_its_approval(shop, session):
    for wrong in (["refnd"], "refnd", 5):
        with pytest.raises(InvalidArgument, match="needs_approval"):
            shop.run("Go.", needs_approval=wrong)
    session.approve(shop.ask(needs_approval="refund"))
    with pytest.raises(InvalidArgument, match="'refund' has been approved"):
        shop.run(tools=[], needs_approval=None)
    shop.run("And thanks.")
    assert shop.refunds == [40]


def test_only_its_own_agent_carries_a_call_on(store, model):
    ann, bob = (Shop(store.session("s", agent=name), model) for name in ("ann", "bob"))
    bob.session.approve(ann.ask())
    bob.run(), ann.run()
    assert (ann.refunds, bob.refunds, model.refusals) == ([40], [], [])


def test_forks_and_imports_have_nothing_pending_and_say_that_it_has_not_run(store, shop, session):
    id = shop.ask()
    session.export("s.jsonl")
    for copy in (session.fork(), store.import_session("s.jsonl", "imported")):
        assert copy.pending_calls() == [] and "has not run" in results(copy.context())["b"]
        with pytest.raises(InvalidArgument):
            copy.approve(id)


@pytest.mark.parametrize("decision", [None, "approve", "deny"])
@pytest.mark.parametrize("change", ["redact", "rewind", "delete"])
def test_undoing_and_erasing_reach_a_call(sync_store, model, db, change, decision):
    shop = Shop(session := sync_store.session("s", ttl=300), model)
    id = shop.ask()
    assert 0 < db.ttl("memstore:{s}:calls") <= 300
    if decision:
        session.approve(id) if decision == "approve" else session.deny(id, "Fraud.")
    session.delete() if change == "delete" else getattr(session, change)(1)
    assert (session.pending_calls(), session.status().pending, keys_holding(db, "Fraud.")) == ([], 0, [])
    with pytest.raises(SessionNotFound if change == "delete" else InvalidArgument):
        session.approve(id)
    assert shop.run("Hello?").stop_reason == "end_turn" and shop.refunds == []
    assert "memstore:{s}:calls" not in contents(db)


@pytest.mark.parametrize("record", ["nonsense", "1 9 waiting "])
def test_a_garbled_record_is_named(sync_store, model, db, record):
    id = Shop(sync_store.session("s"), model).ask()
    db.hset("memstore:{s}:calls", id, record)
    with pytest.raises(IncompatibleData, match="doctor"):
        sync_store.session("s").pending_calls()


def test_watchers_learn_what_waits(sync_store, model):
    shop = Shop(session := sync_store.session("s"), model)
    events = session.watch()
    id = shop.ask()
    pending = (event.calls for event in events if event.kind == "pending")
    assert next(pending) == session.pending_calls() == list(session.watch(-1, timeout=0))[-1].calls
    session.deny(id)
    assert next(pending) == [] and list(session.watch(-1, timeout=0))[-1].kind == "entry"


def test_one_that_waited_while_another_carried_on_gets_the_stored_answer(sync_store, model, db):
    shop = Shop(session := sync_store.session("s"), model)
    session.approve(shop.ask())
    model.script("It is paid.", "You are welcome.")
    with ThreadPoolExecutor(3) as pool:
        with session.turn():
            runs = []
            for number, prompt in enumerate([(), ("Thanks.",), ()], 1):
                runs.append(pool.submit(shop.run, *prompt))
                wait_until(lambda number=number: db.zcard("memstore:{s}:waiters") == number, "it to wait")
        assert [run.result().text for run in runs] == ["It is paid.", "You are welcome.", "It is paid."]
    assert (shop.refunds, len(model.requests)) == ([40], 3)


AGENT = """
    import anthropic

    @anthropic.beta_tool
    def refund(amount: int) -> str:
        "Pay back."
        with open("refunds", "a") as file:
            print(amount, file=file)
        time.sleep(float(os.environ.get("TAKES", 0)))
        return "Paid."

    session = MemStore(turn_ttl=1).session("s")
    options = {"tools": [refund], "needs_approval": ["refund"], "model": "m", "max_tokens": 99}
    run = lambda: session.run(anthropic.Anthropic(), *sys.argv[2:], **options)
    in_a_child = lambda: os.fork() or (print("answer:", run().stop_reason), os._exit(0))
    children = [in_a_child() for _ in range(int(sys.argv[1]))]
    assert [os.wait()[1] for _ in children] == [0] * len(children)
    children or run()
"""


def test_the_asker_exits_the_session_is_compacted_and_two_processes_carry_on_at_once(
    sync_store, model, processes
):
    session = sync_store.session("s")
    model.script([call("b", "refund", amount=40)])
    assert "answer: pending" in processes.agent(AGENT, 1, "Refund me.", **model.env).finish()
    session.append(*chat(8))
    assert session.compact(lambda request: "Short.").summaries[-1].end > 2
    session.approve(session.pending_calls()[0]["id"])
    assert processes.agent(AGENT, 2, TAKES=0.3, **model.env).finish().count("answer: end_turn") == 2
    assert (Path("refunds").read_text(), len(model.requests), model.refusals) == ("40\n", 2, [])


@pytest.mark.parametrize("has_gone_on", [False, True])
def test_a_call_whose_process_is_killed_is_not_run_again(sync_store, model, processes, has_gone_on):
    shop = Shop(session := sync_store.session("s"), model)
    session.approve(shop.ask())
    session.append(*chat(1)) if has_gone_on else None
    process = processes.agent(AGENT, 0, TAKES=600, **model.env)
    wait_until(Path("refunds").exists, "the tool to start")
    process.kill()
    assert (
        "outcome unknown" in results(context := session.context())["b"] and check_request(dict(context)) == []
    )
    assert (shop.run().stop_reason, shop.refunds, model.refusals) == ("end_turn", [], [])
    assert "outcome unknown" in dump(model.requests[-1]["messages"][-1])


@pytest.mark.parametrize("in_a_list", [False, True])
@pytest.mark.parametrize("part", [None, "func", "call"])
def test_a_tool_given_in_place_of_its_name_is_held_back_and_not_called(shop, session, part, in_a_list):
    refund, look = shop.options["tools"]
    given = getattr(refund, part) if part else refund
    shop.ask(needs_approval=[given] if in_a_list else given)
    assert ([each["name"] for each in session.pending_calls()], shop.refunds) == (["refund"], [])
    with pytest.raises(InvalidArgument, match="needs_approval names 'refund'"):
        shop.run("Go.", tools=[look], needs_approval=refund)


@pytest.mark.parametrize("way", ["task", "anyio"])
@pytest.mark.parametrize("streams", [False, True])
def test_an_approved_call_finishes_though_its_run_is_cancelled(url, sync_store, model, streams, way):
    session = sync_store.session("s")
    session.approve(Shop(session, model).ask())
    started, cancelled = asyncio.Event(), asyncio.Event()

    @anthropic.beta_async_tool
    async def refund(amount: int) -> str:
        """Pay back."""
        started.set()
        await cancelled.wait()
        await asyncio.sleep(0.05)
        return "Paid in full."

    async def carry_on(session, client):
        if streams:
            return [event async for event in session.stream(client, tools=[refund], **MODEL)]
        return await session.run(client, tools=[refund], **MODEL)

    async def main():
        async with AsyncMemStore(url) as store, model.async_client() as client:
            async with anyio.create_task_group() as group:
                if way == "anyio":
                    group.start_soon(carry_on, store.session("s"), client)
                    cancel = group.cancel_scope.cancel
                else:
                    cancel = asyncio.create_task(carry_on(store.session("s"), client)).cancel
                await started.wait()
                cancel(), cancelled.set()
            await asyncio.to_thread(wait_until, lambda: not session.status().turn_holder, "the turn's end")

    asyncio.run(main())
    assert (results(session.context())["b"], len(model.requests)) == ("Paid in full.", 1)


@pytest.mark.parametrize("decision", ["approve", "deny"])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_retry_of_a_settled_turn_asks_nothing_after_a_further_turn(shop, session, model, is_late, decision):
    id = shop.ask(key="k")
    if is_late:
        shop.run("Meanwhile.")
    getattr(session, decision)(id)
    model.script("It is settled.", "We open at 9.")
    shop.run(), shop.run("When do you open?")
    before = len(model.requests), session.status().messages
    again = shop.run("Refund me.", key="k")
    assert (len(model.requests), session.status().messages) == before
    assert (again.stop_reason, again.text) == (
        ("pending", "I will refund it.") if is_late else ("end_turn", "It is settled.")
    )


@pytest.mark.parametrize("are_approved", [False, True])
def test_interrupt_keeps_queued_calls_from_starting(sync_store, model, are_approved):
    shop, ran = Shop(session := sync_store.session("s"), model), []

    @anthropic.beta_tool
    def refund(amount: int) -> str:
        """Pay back."""
        session.interrupt()
        ran.append(amount)
        return "Paid."

    calls = [call(f"c{number}", "refund", amount=number) for number in range(18)]
    if are_approved:
        shop.ask(calls)
        for each in session.pending_calls():
            session.approve(each["id"])
    else:
        model.script(calls)
    answer = shop.run(None if are_approved else "Go.", tools=[refund], needs_approval=None)
    assert (answer.stop_reason, sorted(ran)) == ("interrupted", list(range(16)))
    shop.run()
    assert sorted(shop.refunds) == [16, 17] * are_approved
    assert results(model.requests[-1])["c17"] == ("Paid 17." if are_approved else "Not run: it was stopped.")


def test_interrupt_beside_a_held_call_ends_as_interrupted(sync_store, shop, session, model):
    @anthropic.beta_tool
    def look() -> str:
        """Look."""
        sync_store.session("s").interrupt()
        return "A parcel."

    model.script(ASKS)
    answer = shop.run("Go.", tools=[shop.options["tools"][0], look])
    assert (answer.stop_reason, len(session.pending_calls())) == ("interrupted", 1)


def test_a_watcher_learns_that_a_call_was_lost_with_the_log_s_tail(sync_store, model, db):
    session = sync_store.session("s")
    session.append(*chat(1))
    saved = {key: db.dump(key) for key in ("memstore:{s}:state", "memstore:{s}:messages")}
    Shop(session, model).ask()
    had = list(session.watch(-1, timeout=0))[-1]
    db.delete("memstore:{s}:calls")
    for key, value in saved.items():
        db.restore(key, 0, value, replace=True)
    reset, pending = session.watch(had.cursor, timeout=0)
    assert (len(had.calls), reset.kind, pending.kind, pending.calls) == (1, "reset", "pending", [])
    assert list(session.watch(reset.cursor, timeout=0)) == [pending]


def test_an_extractive_summary_says_of_each_held_call_that_it_has_not_run(sync_store, model):
    shop = Shop(session := sync_store.session("s"), model)
    for amount in (170, 420):
        shop.ask([call("b", "refund", amount=amount)])
    session.append(*chat(8, filler=20))
    lines = session.compact("extractive").summaries[-1].text.splitlines()
    first, second = (line for line in lines if "NOT run" in line)
    assert "170" in first and "420" in second
