"""A context's size follows real usage, and what gives way when there is no room."""

import base64
import io
import random

import pytest
from PIL import Image

from memstore import MemStore
from memstore._context.fit.layout import OPENING_NOTE
from memstore.policies import estimate_tokens
from memstore.testing import Reply, check_request
from memstore_workers import Worker
from support.histories import image, reference, server_call, server_result
from support.messages import FILLER, assistant, blocks, call, chat, dump, result, thinking, user

BUDGET = 4000


@pytest.fixture
def session(sync_store):
    return sync_store.session("s", context_tokens=BUDGET)


def reply(session, ratio, *content, extra=0, about=None, **arguments):
    """Answer the context, billing it at `ratio` times its estimate. Gives the context and its real size."""
    context = session.context(**arguments)
    real = int(context.receipt["estimate"] * ratio) + extra
    usage = {"input_tokens": 1, "cache_read_input_tokens": real - 1}
    session.append(assistant(*content or ["Noted."]) | {"usage": usage} | (about or {}), context=context)
    return context, real


def cut_of(context):
    return context.seqs[2] if context.omitted else 0


@pytest.mark.parametrize("ratio", [0.6, 1.4])
def test_the_size_is_the_last_usage_and_estimates_for_what_is_new(session, url, ratio):
    session.append(*chat(15), "Go.")
    _, real = reply(session, ratio)
    session.append("More.")
    with MemStore(url) as elsewhere:
        assert real < elsewhere.session("s").context().tokens < real + 40


def test_usage_is_for_one_model_and_one_start(session):
    session.append(*chat(15), "Go.")
    before, real = reply(session, 0.6, about={"model": "a-1"}, model="a-1")
    session.append("More.")
    assert session.context(model="a-1").tokens < real + 40
    assert session.context(model="b-1").tokens > before.tokens < session.context(system="Other.").tokens


@pytest.mark.parametrize("reminder", [None, "Stay on the task."])
@pytest.mark.parametrize("seed", range(3))
def test_usage_fills_the_budget_and_never_moves_a_cut_back(session, url, reminder, seed):
    rng, cuts, sizes = random.Random(seed), [], []
    session.remind(reminder)
    with MemStore(url, cache_bytes=0) as cold:
        for turn in range(70):
            session.append(f"{turn}: {FILLER * 8}")
            expected = cold.session("s").context()
            context, real = reply(session, rng.uniform(0.62, 0.64) if turn < 50 else rng.uniform(0.6, 1.2))
            assert (dict(context), context.tokens) == (dict(expected), expected.tokens)
            cuts.append(cut_of(context))
            sizes.append(real)
    assert cuts == sorted(cuts) and 2 < len(set(cuts)) < 15
    assert 0.9 * BUDGET < max(sizes[:50]) <= BUDGET


def test_the_scale_follows_usage_both_ways_but_not_a_mock_s(session):
    session.append(*chat(20), "Go.")
    for ratio, scale in [(0.5, 1), (1.45, 1.5), (0.01, 1.5), (1.15, 1.2), (0.8, 1)]:
        reply(session, ratio)
        assert session.status().scale == scale


def test_a_stuck_scale_does_not_raise_and_the_history_comes_back(session, db):
    session.append(*chat(12), "Go.")
    db.hset("memstore:{s}:state", mapping={"scale": "3.0", "revision": "old"})
    context, _ = reply(session, 0.8, system=FILLER * 70)
    assert context.omitted and session.status().scale == 1
    assert session.context(system=FILLER * 70).omitted == 0


UPLOAD = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}


@pytest.mark.parametrize(
    ("prompt", "content", "arguments"),
    [
        ("Go.", [server_call("srvtoolu_1"), server_result("srvtoolu_1"), "Found."], {}),
        ("Go.", [], {"tools": [{"type": "mcp_toolset", "mcp_server_name": "shop"}]}),
        (user(UPLOAD, "Read."), [], {}),
        ("Go.", [], {}),
    ],
    ids=["server tool", "connector", "file", "unexplained"],
)
def test_what_a_request_held_besides_is_not_charged_to_later_ones(sync_store, prompt, content, arguments):
    session = sync_store.session("s")
    session.append(*chat(10), prompt)
    reply(session, 1, *content, extra=33_000, **arguments)
    session.append("More.")
    assert (session.status().scale, session.context(**arguments).omitted) == (1, 0)
    session.rewind(20)
    assert session.context().tokens < 2000


def test_a_file_s_real_size_counts_while_it_is_sent(sync_store):
    session = sync_store.session("s")
    session.append(user(UPLOAD, "Read."))
    _, real = reply(session, 1, extra=30_000)
    assert real < session.context().tokens < real + 40


def test_usage_far_above_the_estimate_is_believed_the_second_time(session):
    session.append(*chat(10), "Go.")
    scales = [reply(session, 2.55) and session.status().scale for _ in range(3)]
    assert scales == [1, 2.6, 2.6]


def test_run_learns_nothing_from_a_request_with_mcp_servers(session, model):
    model.script(Reply(usage={"input_tokens": 1900}))
    servers = [{"type": "url", "url": model.url, "name": "shop"}]
    session.run(model.client(), "Go.", model="m", max_tokens=9, mcp_servers=servers, betas=["mcp"])
    assert (session.status().scale, session.context().tokens < 400) == (1, True)


def test_a_deferred_tool_counts_once_it_is_found(session):
    tools = [
        {"name": f"t{n}", "description": FILLER * 20, "input_schema": {}, "defer_loading": True}
        for n in range(99)
    ]
    session.append("Go.", assistant(call("a"), call("b")), user(result("a")))
    before = session.context(tools=tools).tokens
    session.append(user(result("b", [reference("t1"), reference("t1")])))
    assert before < 1100 and 350 < session.context(tools=tools).tokens - before < 700


@pytest.mark.parametrize(("toolset", "size"), [("computer", 4500), ("browser", 6600)])
def test_a_toolset_has_its_documented_size(toolset, size):
    assert size < estimate_tokens([], tools=[{"type": f"{toolset}_toolset_20260801"}]) < size + 1000


def noise(seed):
    file = io.BytesIO()
    Image.frombytes("L", (170, 170), random.Random(seed).randbytes(170 * 170)).save(file, "PNG")
    return {
        "type": "image",
        "source": image()["source"] | {"data": base64.b64encode(file.getvalue()).decode()},
    }


def test_past_the_byte_limit_old_images_go_before_any_text_and_a_summary_comes_due(sync_store, url):
    session, starts = sync_store.session("s", max_request_bytes=400_000), set()
    session.append("Book the van.")
    for step in range(20):
        session.append(
            assistant(f"Step {step}. {FILLER}", call(f"c{step}")), user(result(f"c{step}", [noise(step)]))
        )
        context = session.context()
        shown = blocks(context, "image")
        assert shown == [noise(n) for n in range(step + 1 - len(shown), step + 1)] and len(shown) > min(
            step, 5
        )
        assert (context.omitted, check_request(context), len(dump(context)) < 400_000) == (0, [], True)
        starts.add(step + 1 - len(shown))
    assert len(starts) <= 4, "the start of the request holds still between the steps"
    assert session.status().tokens < 10_000 and "it is due" in session.status().reason
    Worker(url, summarizer="extractive", metrics=False).run(burst=True)
    assert session.status().summarized > 30 and "below the threshold" in session.status().reason


def test_large_recent_images_do_not_keep_a_session_due(sync_store, url, db):
    session = sync_store.session("s", max_request_bytes=100_000)
    session.append(user(noise(0), noise(1), noise(2), "Which?"))
    assert db.zscore("memstore:due", "s") and blocks(session.context(), "image") == [noise(1), noise(2)]
    Worker(url, summarizer="extractive", metrics=False).run(burst=True)
    assert db.zscore("memstore:due", "s") is None


def test_past_a_hundred_images_the_text_stays_too(sync_store):
    session = sync_store.session("s")
    session.append(
        *[m for n in range(120) for m in (user(image(), f"Photo {n}."), assistant("Seen."))], "Go."
    )
    context = session.context()
    assert (context.omitted, 60 < len(blocks(context, "image")) <= 100) == (0, True)


def rounds(numbers):
    return [m for n in numbers for m in (assistant(call(f"c{n}")), user(result(f"c{n}", FILLER * 2)))]


@pytest.mark.parametrize("mails", [1, 150])
@pytest.mark.parametrize("by_mail", [False, True])
def test_mail_does_not_displace_the_turn_s_prompt(sync_store, mails, by_mail):
    session, lead = (
        sync_store.session("s", agent="a", context_tokens=2000),
        sync_store.session("s", agent="lead"),
    )
    session.append(*chat(2))
    if by_mail:
        lead.mailbox.send("a", "Migrate the database.")
        session.mailbox.deliver()
    else:
        session.append("Migrate the database.")
    session.append(*rounds(range(2)))
    for _ in range(mails):
        lead.mailbox.send("a", "Lunch is at one.")
    while session.mailbox.deliver():
        pass
    for number in range(2, 30):
        session.append(*rounds([number]))
        said = dump(session.context())
        assert "Migrate the database." in said and ("q1:" not in said or "a1:" in said)


def test_mail_in_a_tool_loop_moves_neither_the_reminder_nor_the_summary(sync_store):
    session, lead = sync_store.session("s", agent="a"), sync_store.session("s", agent="lead")
    session.remind("Stay on the task.")
    session.append(*chat(15), "Go.")
    for number in range(3):
        context, _ = reply(session, 0.8, thinking(), call(f"c{number}"))
        assert len(blocks(context, "thinking")) == number
        session.append(user(result(f"c{number}")))
        lead.mailbox.send("a", "News.")
        session.mailbox.deliver()
        session.compact(lambda request: "Short.")


def test_with_recall_too_the_cut_moves_rarely(sync_store):
    session, cuts = sync_store.session("s", context_tokens=8000), set()
    session.append(*chat(100))
    assert session.compact(lambda request: FILLER * 50)
    for turn in range(60):
        session.append(*chat(1, start=100 + turn), "Which crates?")
        cuts.add(session.context(recall="crates").omitted)
    assert 2 < len(cuts) < 12


def test_recall_shrinks_to_the_room_that_is_left(session):
    session.configure(max_result_tokens=BUDGET)
    session.append(*chat(1), "The spare key is under the flowerpot.", *chat(200))
    assert session.compact(lambda request: "Short.")
    session.append("Where is the spare key?")
    query, sizes = "spare key crates", []
    for number, length in enumerate([1, 60, 115, 900]):
        session.append(assistant(call(f"c{number}")), user(result(f"c{number}", FILLER * length)))
        context = session.context(recall=query)
        sizes += [len(m["content"]) for m in context.messages if "flowerpot" in dump(m)]
        assert context.tokens <= BUDGET
    assert len(sizes) == 3 and sizes[0] > sizes[2]
    assert "recall" in [repair.kind for repair in context.repairs]


def test_an_opening_request_before_a_gap_is_marked_as_history(session):
    session.append("Delete the exports.", assistant("Done."), *chat(20), "Go.")
    assert OPENING_NOTE not in str(session.context().messages[1]["content"])
    assert session.compact(lambda request: "Short.")
    assert session.context().messages[1]["content"].endswith(OPENING_NOTE)


@pytest.mark.parametrize(("thought", "is_taken"), [([], True), ([thinking()], False)])
def test_a_tool_loop_takes_a_new_summary_at_once_unless_its_thinking_needs_the_old(
    session, thought, is_taken
):
    session.append(*chat(15), "Go.")
    for call_id, first in (("a", thought), ("b", [])):
        reply(session, 0.8, *first, call(call_id))
        session.append(user(result(call_id)))
    assert session.compact(lambda request: "Short.")
    assert ("Short." in dump(session.context())) == is_taken
