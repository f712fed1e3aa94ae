"""Turns among real processes, some of them frozen or killed."""

import itertools
import signal

from memstore import Policy
from support.messages import assert_tiled, assistant, call, chat, dump, result
from support.turns import said
from support.waiting import wait_until

TAKE_TURNS = """
    import asyncio
    name, waits = sys.argv[1], []

    def blocking():
        session = store.session("s")
        for number in range(200):
            asked = time.monotonic()
            with session.turn(f"{name} {number} q", wait=120) as turn:
                waits.append(time.monotonic() - asked)
                assert turn.context().messages[-1] == user(f"{name} {number} q")
                turn.append(assistant(f"{name} {number} a"))

    async def under_asyncio():
        session = AsyncMemStore().session("s")
        for number in range(200):
            asked = time.monotonic()
            async with session.turn(f"{name} {number} q", wait=120) as turn:
                waits.append(time.monotonic() - asked)
                assert (await turn.context()).messages[-1] == user(f"{name} {number} q")
                await turn.append(assistant(f"{name} {number} a"))

    blocking() if name in "ab" else asyncio.run(under_asyncio())
    print(max(waits[1:]))  # The first wait is for the test to let go.
"""


def test_four_processes_take_200_turns_each(processes, sync_store, db):
    session = sync_store.session("s")
    with session.turn():
        takers = [processes.agent(TAKE_TURNS, name) for name in "abcd"]
        wait_until(lambda: db.zcard("memstore:{s}:waiters") == 4, "all four to queue")
    longest_wait = max(float(taker.finish()) for taker in takers)

    texts = said(session, retracted=True)
    prompts = texts[::2]
    assert texts[1::2] == [prompt[:-1] + "a" for prompt in prompts]
    for name in "abcd":
        assert [text for text in prompts if text[0] == name] == [f"{name} {n} q" for n in range(200)]

    order = "".join(prompt[0] for prompt in prompts)
    contended = order[: min(map(order.rindex, "abcd")) + 1]
    longest_run = max(len(list(run)) for _, run in itertools.groupby(contended))
    passed_over = max(len(gap) for name in "abcd" for gap in contended.split(name))
    print(
        f"longest wait {longest_wait:.3f} s, run {longest_run}, passed over {passed_over} of {len(contended)}"
    )
    # A process that the system leaves unscheduled between its turns is not queued, so this has slack.
    assert len(contended) >= 600 and passed_over < 100


def test_a_holder_frozen_past_its_lease_cannot_write(processes, sync_store, tmp_path):
    frozen = processes.agent(
        """
        try:
            with store.session("s").turn("slow q") as turn:
                print("holding")
                while not os.path.exists(sys.argv[1]):
                    time.sleep(0.01)
                turn.append(assistant("slow a"))
        except TurnLost:
            print("refused")
        """,
        tmp_path / "go",
        MEMSTORE_TURN_TTL=0.5,
    ).wait_for("holding")
    frozen.send_signal(signal.SIGSTOP)
    session = sync_store.session("s")
    with session.turn("next q", wait=60) as turn:
        (tmp_path / "go").touch()
        frozen.send_signal(signal.SIGCONT)
        assert "refused" in frozen.finish()
        turn.append(assistant("next a"))
    assert said(session) == said(session, retracted=True) == ["slow q", "next q", "next a"]


def test_a_killed_waiter_loses_its_place(processes, sync_store, db):
    session = sync_store.session("s")
    with session.turn("first"):
        waiter = processes.agent("store.session('s').turn('never', wait=120).__enter__()")
        wait_until(lambda: db.zcard("memstore:{s}:waiters"), "the waiter to queue")
        waiter.kill()
        waiter.wait()
    with session.turn("second", wait=60):
        assert said(session, retracted=True) == ["first", "second"]


def test_a_process_killed_between_two_parallel_tools(processes, sync_store, model):
    model.script([call("c1", "quick"), call("c2", "slow")], "I will check first.")
    agent = processes.agent(
        """
        import anthropic

        @anthropic.beta_tool
        def quick():
            return "charged"

        @anthropic.beta_tool
        def slow():
            time.sleep(120)

        store.session("s").run(anthropic.Anthropic(), "Go", tools=[quick, slow], model="m", max_tokens=99)
        """,
        MEMSTORE_TURN_TTL=2,
        **model.env,
    )
    session = sync_store.session("s")
    wait_until(lambda: len(said(session)) == 3 or agent.poll(), "the first result")
    agent.kill()
    agent.finish(-signal.SIGKILL)

    answer = session.run(model.client(), "Well?", wait=60, model="m", max_tokens=99)
    assert (answer.text, model.refusals) == ("I will check first.", [])
    finished, unknown = model.requests[-1]["messages"][2]["content"]
    assert finished == result("c1", "charged")
    assert unknown["tool_use_id"] == "c2" and "outcome unknown" in unknown["content"]


def test_rollback_while_another_process_is_summarising(processes, sync_store, tmp_path):
    session = sync_store.session("s", policy=Policy(keep_recent=2))
    session.append(*chat(3))
    with session.turn("regretted q") as turn:
        turn.append(assistant("regretted a"))
        other = processes.agent(
            """
            from memstore.summarizers import ExtractiveSummarizer

            def slow(request):
                print("summarising")
                while not os.path.exists(sys.argv[1]):
                    time.sleep(0.01)
                return ExtractiveSummarizer()(request)

            session = store.session("s")
            session.append(*chat(4, start=3))
            print(session.compact(slow).outcome)
            """,
            tmp_path / "go",
        ).wait_for("summarising")
        turn.rollback()
        (tmp_path / "go").touch()
        other.finish()
    assert said(session) == [message["content"] for message in chat(7)]
    assert "regretted" not in dump(session.context())
    session.compact("extractive")
    assert_tiled(summaries := session.summaries())
    assert summaries[-1].messages == 12 and not any("regretted" in summary.text for summary in summaries)
