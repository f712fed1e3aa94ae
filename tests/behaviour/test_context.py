"""Contexts: repairs, the budget, pins and reminders."""

import asyncio
import copy

import pytest

from memstore import ContextTooLarge, ConversationMemory, InvalidArgument, MemStore, Policy
from memstore._context.fit.layout import OPENING_NOTE
from memstore._context.repair.tool_calls import UNKNOWN_OUTCOME
from memstore.testing import Reply, check_request
from support.histories import MARKER, image, image_data, server_call, server_result
from support.messages import FILLER, assistant, call, chat, dump, result, stored, text, thinking, user

GO, OK, MORE = user("Go"), assistant("Done."), user("More")
A, B = assistant(call("a")), assistant(call("b"))
ANSWERED = user(result("a"))
UNKNOWN = user(result("a", UNKNOWN_OUTCOME))
RUNNING = user(result("a", "started", status="running"))
BY_CODE = call("a") | {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}}
SEARCH, FOUND = server_call("srvtoolu_1"), server_result("srvtoolu_1")


def system(words):
    return {"role": "system", "content": words}


@pytest.fixture
def build(sync_store):
    """The context of a new session with these messages, which must be accepted."""

    def build(messages, arguments=None, **policy):
        session = sync_store.session(policy=Policy(**policy))
        session.append(*messages)
        context = session.context(**arguments or {})
        options = {
            "prefill": (arguments or {}).get("prefill", False),
            "system_messages": policy.get("system_messages", False),
        }
        assert check_request(context, **options) == []
        assert context.tokens <= Policy(**policy).context_tokens
        assert dump(stored(session)) == dump(messages)
        return context

    return build


VALID = {
    "repeated roles": [GO, MORE, OK, OK, MORE],
    "results in any order": [GO, assistant(call("a"), call("b")), user(result("b"), result("a", ""), "And")],
    "calls over two messages": [GO, A, B, user(result("a"), result("b"))],
    "a running call": [GO, A, RUNNING, OK, user(result("a", "finished", status="completed"))],
    "an unknown block": [user({"type": "hologram", "cache_control": None, "x": {"type": "text"}})],
    "a deferred server result": [GO, assistant(SEARCH, call("a")), ANSWERED, assistant(FOUND, "So."), MORE],
    "a call by server code": [GO, assistant(SEARCH, BY_CODE), ANSWERED],
    "a paused search": [GO, assistant(SEARCH)],
    "thinking": [GO, assistant(thinking()), assistant(thinking(words=""), call("a")), ANSWERED],
    "four markers": [user(*[text("x", cache_control=MARKER)] * 4)],
    "a server's summary first": [assistant({"type": "compaction", "content": "So far..."}), MORE],
    "every image type": [
        user(*(image(kind=k, media_type=f"image/{k.lower()}") for k in ("JPEG", "GIF", "WEBP")))
    ],
}


@pytest.mark.parametrize("name", VALID)
def test_valid_history_passes_unchanged(build, name):
    context = build(VALID[name])
    assert (dict(context), context.repairs) == ({"messages": VALID[name]}, [])


ORPHAN = "A result whose call is not shown: [result] done"
REPAIRS = {
    "orphan": ([user(result("gone"), "Keep")], [user(ORPHAN, "Keep")], [(0, "orphan_result")]),
    "missing": ([GO, A, MORE], [GO, A, UNKNOWN, MORE], [(1, "missing_result")]),
    "missing at the end": ([GO, A], [GO, A, UNKNOWN], [(1, "missing_result")]),
    "late": (
        [GO, A, MORE, OK, user(result("a"), "So?")],
        [GO, A, ANSWERED, MORE, OK, user(text("So?"))],
        [(4, "moved_result")],
    ),
    "crossed": (
        [GO, A, B, user(result("b")), ANSWERED],
        [GO, A, ANSWERED, B, user(result("b"))],
        [(4, "moved_result")],
    ),
    "split": (
        [GO, assistant(call("a"), call("b")), user(result("b")), ANSWERED],
        [GO, assistant(call("a"), call("b")), user(result("b"), result("a"))],
        [(3, "moved_result")],
    ),
    "text first": ([GO, A, user("Hm", result("a"))], [GO, A, user(result("a"), "Hm")], [(2, "moved_result")]),
    "repeated": ([GO, A, ANSWERED, ANSWERED], [GO, A, ANSWERED], [(3, "doubled_result")]),
    "doubled": (
        [GO, A, user(result("a"), result("a", "other"))],
        [GO, A, user(result("a"), "A further result of an earlier call: [result] other")],
        [(2, "doubled_result")],
    ),
    "success after an error": (
        [GO, A, user(result("a", "interrupted", is_error=True)), ANSWERED],
        [GO, A, user(result("a"), "An earlier result of that call: [error] interrupted")],
        [(2, "doubled_result"), (3, "moved_result")],
    ),
    "reused id": (
        [GO, A, ANSWERED, A, ANSWERED],
        [GO, A, ANSWERED, assistant(call("a_3")), user(result("a_3"))],
        [(3, "call_id")],
    ),
    "one id twice in a message": (
        [GO, assistant(call("a"), call("a")), user(result("a", "one"), result("a", "two"))],
        [GO, assistant(call("a"), call("a_1")), user(result("a", "one"), result("a_1", "two"))],
        [(1, "call_id")],
    ),
    "illegal id": (
        [GO, assistant(call("f.x:0")), user(result("f.x:0"))],
        [GO, assistant(call("f_x_0_1")), user(result("f_x_0_1"))],
        [(1, "call_id")],
    ),
    "input as JSON text": (
        [GO, assistant(call("a") | {"input": '{"n": 1}'}), ANSWERED],
        [GO, assistant(call("a", n=1)), ANSWERED],
        [(1, "tool_input")],
    ),
    "empty error": (
        [GO, A, user(result("a", [], is_error=True))],
        [GO, A, user(result("a", "The tool failed and gave no message.", is_error=True))],
        [(2, "tool_result")],
    ),
    "image in an error": (
        [GO, A, user(result("a", [text("No"), image()], is_error=True))],
        [GO, A, user(result("a", [text("No"), text("[image]")], is_error=True))],
        [(2, "tool_result")],
    ),
    "blanks": (
        [GO, assistant("\n", "  Kept"), user(" "), MORE],
        [GO, assistant(text("  Kept")), MORE],
        [(1, "blank_text"), (2, "empty_message")],
    ),
    "stray fields": (
        [GO | {"id": 1}, assistant(call("a", id=None) | {"text": "x", "caller": None}), ANSWERED],
        [GO, assistant(call("a", id=None)), ANSWERED],
        [(0, "stray_field"), (1, "stray_field")],
    ),
    "unsigned thinking": (
        [GO, assistant(thinking(""), "So"), MORE],
        [GO, assistant(text("So")), MORE],
        [(1, "unsigned_thinking")],
    ),
    "ends in thinking": (
        [GO, assistant("So", thinking()), MORE],
        [GO, assistant(text("So")), MORE],
        [(1, "unfinished_thinking")],
    ),
    "abandoned search": (
        [GO, assistant(SEARCH), MORE],
        [GO, assistant(text('[call web_search] {"query":"tides"} (this call did not finish)')), MORE],
        [(1, "server_tool")],
    ),
    "interrupted search": (
        [GO, assistant(SEARCH), MORE, assistant(FOUND, "So."), MORE],
        [
            GO,
            assistant(SEARCH, FOUND),
            MORE,
            assistant("[The result of an earlier server tool call arrived here.]", "So."),
            MORE,
        ],
        [(3, "server_tool")],
    ),
    "mislabelled image": ([user(image(media_type="image/jpg"))], [user(image())], [(0, "image")]),
    "image as a data URL": (
        [
            user(
                {
                    "type": "image",
                    "source": image()["source"] | {"data": "data:image/png;base64," + image_data()},
                }
            )
        ],
        [user(image())],
        [(0, "image")],
    ),
    "huge image": (
        [user(image(8001, 1))],
        [user(text("[An image is left out here: it is over 8000 pixels on a side.]"))],
        [(0, "image")],
    ),
    "later system message": (
        [GO, system("Hush")],
        [GO, user("<system>Hush</system>")],
        [(1, "system_message")],
    ),
    "starts on the assistant": (
        [OK, GO],
        [user("(The conversation begins.)"), OK, GO],
        [(0, "starts_on_assistant")],
    ),
    "ends on the assistant": ([GO, OK], [GO, OK, user("Continue.")], [(1, "ends_on_assistant")]),
}


@pytest.mark.parametrize("name", REPAIRS)
def test_repairs(build, name):
    given, expected, repairs = REPAIRS[name]
    context = build(given)
    assert context.messages == expected
    assert [(repair.seq, repair.kind) for repair in context.repairs] == repairs


def test_a_late_result_replaces_the_unknown_outcome_in_a_warm_view(session):
    session.append(GO, A, *chat(3), MORE)
    assert session.context().messages[2] == UNKNOWN
    session.append(ANSWERED)
    assert session.context().messages == [GO, A, ANSWERED, *chat(3), MORE]


def test_only_the_newest_cache_markers_stay_and_the_callers_own_come_first(build):
    given = {
        "system": [text("Rules", cache_control=MARKER)],
        "tools": [{"name": "t", "cache_control": MARKER, "input_schema": {}}],
    }
    context = build([user(text(str(n), cache_control=MARKER)) for n in range(5)], given)
    assert ["cache_control" in message["content"][0] for message in context.messages] == [False] * 3 + [
        True
    ] * 2
    assert (context["system"], context["tools"]) == (given["system"], given["tools"])


def test_image_limits_depend_on_how_many_there_are(build):
    wide = user(image(2400, 2))
    assert build([wide, user(*[image()] * 19)]).messages[0] == wide
    assert "none may be over 2000" in dump(build([wide, user(*[image()] * 20)]).messages[0])
    assert dump(build([user(*[image()] * 130)])).count('"base64"') == 100


def test_leading_system_messages_go_to_system_and_outlive_summaries(session):
    session.append(system("Stored"), *chat(20))
    assert session.context()["system"] == "Stored"
    session.compact("extractive")
    assert session.context(system="Given")["system"] == "Given\n\nStored"
    assert session.context(system="Stored")["system"] == "Stored"
    assert session.context(system=[text("Given")])["system"] == [text("Given"), text("Stored")]


def test_system_messages_stay_where_the_model_takes_them(build):
    history = [GO, system("Hush"), OK, system("Misplaced"), MORE]
    assert build(history, system_messages=True).messages == [
        *history[:3],
        user("<system>Misplaced</system>"),
        MORE,
    ]


def test_prefill_keeps_the_last_reply_without_its_trailing_space(build):
    assert build([GO, assistant("Perch and ")], {"prefill": True}).messages == [GO, assistant("Perch and")]


def test_a_paused_reply_is_sent_back_as_it_is(sync_store, model):
    session = sync_store.session("s")
    session.append(GO)
    model.script(Reply("Still working", stop_reason="pause_turn"))
    for _ in range(2):
        session.append(model.client().messages.create(model="m", max_tokens=9, **session.context()))
    assert model.requests[1]["messages"] == [GO, assistant(text("Still working"))]


def test_with_no_worker_whole_turns_are_left_out_and_a_line_says_so(build):
    history = [*chat(100), MORE]
    context = build(history, context_tokens=3000)
    opening, line, *tail = context.messages
    assert (opening, tail, tail[0]["role"]) == (history[0], history[-len(tail) :], "user")
    assert context.omitted == len(history) - len(tail) - 1
    assert line == user(
        f"[{context.omitted} earlier messages are left out here to save space.]{OPENING_NOTE}"
    )
    assert 0.5 < context.fill == context.tokens / 3000


def test_omitted_counts_neither_summarised_nor_retracted_messages(sync_store):
    session = sync_store.session("s", policy=Policy(context_tokens=3000))
    session.append(*chat(20))
    session.compact("extractive")
    session.append(*chat(10))
    session.rewind(50)
    session.append(*chat(60), MORE)
    context = session.context()
    assert context.omitted == len(stored(session)) - session.summaries()[-1].end - (len(context.messages) - 3)


def loop(rounds):
    return [m for n in range(rounds) for m in (assistant(call(f"c{n}")), user(result(f"c{n}", FILLER * 5)))]


@pytest.mark.parametrize("compact", [False, True])
def test_a_long_tool_loop_keeps_its_prompt(sync_store, compact):
    session = sync_store.session("s", policy=Policy(context_tokens=3000))
    session.append(*chat(3), user("The real task"), user("A prompt that is undone"))
    session.rewind(7)
    session.append(*loop(300))
    if compact:
        session.compact("extractive")
    messages = session.context().messages
    assert (messages[0], messages[2], messages[-2:]) == (chat(1)[0], user("The real task"), loop(300)[-2:])
    assert messages[3]["role"] == "assistant"


@pytest.mark.parametrize("compact", [False, True])
def test_calls_that_overlap_without_a_break_keep_their_results(sync_store, compact):
    session = sync_store.session("s", policy=Policy(context_tokens=6000))
    session.append(GO, assistant(call("c0")))
    for n in range(200):
        session.append(assistant(call(f"c{n + 1}")), user(result(f"c{n}", FILLER)))
    session.append(user(result("c200")))
    if compact:
        assert session.compact("extractive").summaries[-1].end > 380
    context = session.context()
    assert check_request(context) == []
    assert {repair.kind for repair in context.repairs} == {"moved_result"}
    assert compact or context.fill > 0.5


def test_a_huge_result_is_clipped_from_the_first_and_never_again(sync_store):
    session = sync_store.session("s", policy=Policy(context_tokens=8000))
    session.append(GO, A, user(result("a", "HEAD " + FILLER * 150 + "TAIL")))
    first = session.context()
    clipped = first.messages[2]["content"][0]["content"]
    assert (clipped[:4], clipped[-4:], "clipped from message 2" in clipped) == ("HEAD", "TAIL", True)
    assert 1900 < first.tokens < 2400
    session.append(OK, *chat(20), MORE)
    assert session.context().messages[:3] == first.messages


def giant(name):
    return f"{name}-head {FILLER * 3000} {name}-tail"


def test_what_must_stay_is_clipped_at_head_and_tail(build):
    history = [system(giant("rules")), user(giant("opening")), *chat(5)[1:], user(giant("prompt"))]
    history += [assistant(thinking(), call("a", body=giant("input"))), user(result("a", giant("result")))]
    context = build(history, context_tokens=2000)
    for name in ("rules", "opening", "prompt", "input", "result"):
        assert (f"{name}-head" in dump(context), f"{name}-tail" in dump(context)) == (True, True)
    assert context.fill > 0.8


def test_a_round_with_too_many_calls_to_fit_is_told_as_text(build):
    calls, results = [call(f"c{n}") for n in range(500)], [result(f"c{n}", f"got {n}") for n in range(500)]
    context = build([GO, assistant(*calls), user(*results)], context_tokens=1000)
    assert ("Go" in dump(context), "got 499" in dump(context)) == (True, True)


@pytest.mark.parametrize("budget", [60, 150, 400])
def test_tiny_budgets_work(build, budget):
    assert "More" in dump(build([*chat(30), MORE], context_tokens=budget))


@pytest.mark.parametrize("cap", [4, 5, 10, 31])
def test_caps_on_messages_and_calls(sync_store, cap):
    by_messages = sync_store.session("s", policy=Policy(max_messages=cap))
    by_calls = sync_store.session("s", policy=Policy(max_tool_calls=cap))
    most_messages = most_calls = 0
    for message in [*chat(10), GO, *loop(40), OK, *chat(10)]:
        by_messages.append(message)
        if message["role"] == "user":
            contexts = by_messages.context(), by_calls.context()
            assert [check_request(context) for context in contexts] == [[], []]
            assert [context.messages[-1] for context in contexts] == [message, message]
            most_messages = max(most_messages, len(contexts[0].messages))
            most_calls = max(most_calls, dump(contexts[1]).count('"tool_use"'))
    assert (cap - 1 <= most_messages <= cap, most_calls) == (True, cap)


def test_pins_are_in_every_context_word_for_word(store):
    session, rule = (
        store.session("s", policy=Policy(context_tokens=2000)),
        "Never touch <live> & co.\n" + FILLER * 20,
    )
    session.append(GO)
    session.pin("rule", "Replaced")
    session.pin("rule", rule)
    pinned = user(text(f'<pinned name="rule">{rule}</pinned>'))
    assert session.context().messages == [GO, pinned]
    session.append(OK, *chat(50), giant("prompt"))
    assert store.session("s").context().messages[1] == pinned
    assert (session.unpin("rule"), session.unpin("rule")) == (True, False)
    assert "Never" not in dump(session.context())


def test_fixed_parts_that_cannot_fit_raise(store):
    session = store.session("s", policy=Policy(context_tokens=1000))
    with pytest.raises(ContextTooLarge, match="raise Policy"):
        session.context(system=FILLER * 100)
    session.append(GO)
    session.pin("big", FILLER * 100)
    with pytest.raises(ContextTooLarge, match=r"pins and reminder 2,\d\d\d"):
        session.context()


def test_the_one_reminder_follows_the_newest_prompt(session):
    reminder = user("<nag-reminder>Second</nag-reminder>")
    session.append(GO, OK, MORE)
    session.remind("First")
    session.remind("Second")
    assert session.context().messages == [GO, OK, MORE, reminder]
    session.append(A, ANSWERED)
    assert session.context().messages == [GO, OK, MORE, reminder, A, ANSWERED]
    session.append(OK, GO)
    assert session.context().messages == [GO, OK, MORE, A, ANSWERED, OK, GO, reminder]
    session.remind(None)
    assert session.context().messages == stored(session)


def test_with_no_prompt_the_reminder_is_last(session):
    session.append(A, ANSWERED)
    session.remind("Go on")
    assert session.context().messages[-2:] == [ANSWERED, user("<nag-reminder>Go on</nag-reminder>")]


@pytest.mark.parametrize(
    "arguments",
    [
        {"system": 5},
        {"system": ["x"]},
        {"tools": {"name": "t"}},
        {"tools": [len]},
        {"tools": 5},
        {"recall": 5},
    ],
)
def test_bad_arguments_are_refused(sync_store, arguments):
    with pytest.raises(InvalidArgument, match=r"system|tools|query"):
        sync_store.session("s").context(**arguments)


def test_changing_a_context_changes_no_later_one(session):
    session.append(GO, assistant(call("a", list=[1])), ANSWERED)
    arguments = {"system": [text("Rules")], "tools": [{"name": "t", "input_schema": {"type": "object"}}]}
    context = session.context(**arguments)
    before = copy.deepcopy(dict(context))
    context.messages[0]["content"] = "Changed"
    context.messages[1]["content"][0]["input"]["list"].append(2)
    context["system"][0]["text"] = context["tools"][0]["input_schema"]["type"] = "Changed"
    context.messages.clear()
    assert dict(session.context(**arguments)) == before


def commands_run(db):
    return {name: figures["calls"] for name, figures in db.info("commandstats").items()}


@pytest.mark.not_on("cluster", "it reads one server's counters")
@pytest.mark.parametrize("compact", [False, True])
def test_a_context_reads_no_more_at_20000_messages_than_at_500(url, db, compact):
    costs = []
    for turns in (250, 10_000):
        with MemStore(url) as store:
            session = store.session(policy=Policy(context_tokens=4000))
            session.append(*chat(turns, filler=1))
            if compact:
                session.compact(lambda request: "Short.")
            counts = []
            for _ in range(2):  # Cold, then warm.
                session.append(GO)
                db.config_resetstat()
                session.context()
                counts += [db.info("stats")["total_net_output_bytes"], commands_run(db)["cmdstat_evalsha"]]
            costs.append(counts)
    small, large = costs
    assert large[0] < 1.5 * small[0]
    assert (large[2] < 600, large[3]) == (True, 1)


def test_the_cache_is_bounded(url):
    with MemStore(url, cache_bytes=200_000) as store:
        for number in range(60):
            store.session(str(number)).append(*chat(10))
            store.session(str(number)).context()
        assert 100_000 < store._backend.cache.size <= 200_000


def test_an_exact_count_comes_from_the_api(sync_store, model):
    session = sync_store.session("s")
    session.append(*chat(9), GO)
    context = session.context(system="Be brief.")
    real = model.client().messages.create(model="m", max_tokens=9, **context).usage.input_tokens
    assert context.count_tokens(model.client(), "m") == real
    assert asyncio.run(context.count_tokens_async(model.async_client(), "m")) == real


def test_conversation_memory_compacts_inline(sync_store):
    memory = ConversationMemory(600, 4, summarizer=lambda request: "Short.", store=sync_store)
    for message in chat(3):
        memory.add(**message)
    assert (memory.get_messages(), memory.summary) == (chat(3), "")
    for message in [*chat(40, start=3), GO]:
        memory.add(**message)
        assert memory.session.status().tokens < 600
    summary, acknowledgement, *recent = memory.get_messages()
    assert (summary["role"], "Short." in summary["content"], memory.summary) == ("user", True, "Short.")
    assert (acknowledgement["role"], recent) == ("assistant", [*chat(43), GO][-len(recent) :])
    assert check_request({"messages": memory.get_messages()}) == []
