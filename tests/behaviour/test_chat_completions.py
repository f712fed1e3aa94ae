"""Chat Completions messages go in, and `to_openai()` comes out, through the real openai SDK."""

import json
import random
import time

import anthropic
import openai
import pytest

from memstore import InvalidArgument, InvalidMessage, MemStore, Policy, Usage
from memstore.testing import check_request
from support.chat_completions import ChatCompletions, check_chat, completion, failure, function_call
from support.histories import api_summary, file, image, image_data, pdf_bytes, server_call, server_result
from support.messages import FILLER, assistant, blocks, call, chat, dump, result, stored, text, thinking, user

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
LOOK = {"type": "function", "function": {"name": "look", "description": "Looks.", "parameters": SCHEMA}}
CLAUDES_LOOK = {"name": "look", "description": "Looks.", "input_schema": SCHEMA}
PNG = f"data:image/png;base64,{image_data()}"
SIGNED = {"google": {"thought_signature": "c2lnbmVk"}}


@pytest.fixture
def api():
    with ChatCompletions() as stand_in, stand_in.client() as client:
        stand_in.create = lambda **request: client.chat.completions.create(model="gpt-test", **request)
        stand_in.sdk = client
        yield stand_in


@pytest.fixture
def one(sync_store):
    return sync_store.session("s")


def calling(*calls, **fields):
    return {"role": "assistant", "content": None, "tool_calls": [*calls], **fields}


def tool(call_id, content="done"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def sent(session, **arguments):
    """Its messages for OpenAI, once both providers' checkers have passed the context."""
    context = session.context(**arguments)
    assert check_request(context) == []
    request = context.to_openai()
    assert check_chat(request) == []
    return request["messages"]


@pytest.mark.parametrize(
    "messages",
    [
        [tool("a")],
        [user("Hi"), user("Well?")],
        [user("Hi"), calling(function_call("a"))],
        [user("Hi"), calling(function_call("a")), user("Well?"), tool("a")],
        [user("Hi"), calling(function_call("a")), tool("a"), calling(function_call("a")), tool("a")],
        [user("Hi"), calling(function_call("a" * 41)), tool("a" * 41)],
        [user("Hi"), calling(function_call("a", "files.read")), tool("a")],
        [
            user("Hi"),
            calling(function_call("a")),
            tool("a", [{"type": "image_url", "image_url": {"url": PNG}}]),
        ],
        [user("Hi"), assistant("Hello") | {"tool_calls": []}],
        [user("Hi"), {"role": "assistant", "content": None}],
        [user("Hi") | {"name": "Ines Sá"}],
        [user(text("Hi", cache_control={"type": "ephemeral"}))],
        [user(image())],
        [],
    ],
)
def test_the_checker_refuses(messages):
    assert check_chat({"messages": messages})


def test_a_tool_loop_through_the_sdk(session, api):
    usage = {"prompt_tokens": 900, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 600}}
    api.script = [completion(None, function_call("call_1", q="ZX-99"), usage=usage), completion("In Leeds.")]
    with session.turn("Where is it?") as turn:
        turn.append(api.create(**turn.context(system="Be brief.", tools=[LOOK]).to_openai()))
        assert (turn.open_calls, turn.reply) == ([call("call_1", q="ZX-99")], None)
        turn.append(tool("call_1", "Leeds"))
        turn.append(api.create(**turn.context(system="Be brief.", tools=[LOOK]).to_openai()))
        assert turn.reply == assistant("In Leeds.")

    made = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": '{"q":"ZX-99"}'}}
    system = {"role": "system", "content": "Be brief."}
    assert api.requests[1]["messages"] == [
        system,
        user("Where is it?"),
        calling(made),
        tool("call_1", "Leeds"),
    ]
    assert api.requests[1]["tools"] == [LOOK]
    assert session.status().usage == {"gpt-test": Usage(2, 312, 23, 600, 0)}
    assert [entry.reply and entry.reply["stop_reason"] for entry in session.history()][1::2] == [
        "tool_use",
        "end_turn",
    ]
    assert [hit.seq for hit in session.search("ZX-99", limit=1)] == [1]


def test_providers_take_turns_inside_one_tool_loop(one, api, model):
    claude = model.client()
    api.script = [completion(None, function_call("functions.look:0", q="b")), completion("Found.")]
    model.script([thinking(), call("toolu_" + "x" * 40, q="a")], [call("toolu_2", q="c")])

    def ask_claude(context):
        return claude.messages.create(model="claude-test", max_tokens=100, **context)

    def ask_openai(context):
        return api.create(**context.to_openai())

    with one.turn("Find it.") as turn:
        for ask, tools in [(ask_claude, [CLAUDES_LOOK]), (ask_openai, [CLAUDES_LOOK]), (ask_claude, [LOOK])]:
            turn.append(ask(turn.context(tools=tools, cache=True)))
            (made,) = turn.open_calls
            turn.add_result(made["id"], f"Not in {made['input']['q']}.")
        turn.append(ask_openai(turn.context(tools=[LOOK])))
    results = [message["content"] for message in api.requests[-1]["messages"] if message["role"] == "tool"]
    assert results == ["Not in a.", "Not in b.", "Not in c."]
    assert api.requests[0]["tools"] == [LOOK] and "Hmm." not in dump(api.requests)
    assert one.context(tools=[LOOK])["tools"] == [CLAUDES_LOOK]


FORMS = {
    "completion": lambda reply: reply,
    "dumped completion": lambda reply: reply.model_dump(),
    "choice": lambda reply: reply.choices[0],
    "message": lambda reply: reply.choices[0].message,
    "dumped message": lambda reply: reply.choices[0].message.model_dump(),
    "dict of objects": lambda reply: (
        assistant("On it.") | {"tool_calls": reply.choices[0].message.tool_calls}
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_of_a_reply_keeps_its_calls(one, api, form):
    api.script = [completion("On it.", function_call("c1", q="ZX-99"))]
    one.append("Refund it.", form(api.create(messages=[user("Hi")])))
    assert stored(one)[1] == assistant("On it.", call("c1", q="ZX-99"))


def test_a_streams_final_completion_is_stored_and_a_piece_is_refused(one, api):
    api.script = [completion("On it.", function_call("c1", q="x"))]
    with api.sdk.chat.completions.stream(model="gpt-test", messages=[user("Hi")]) as stream:
        for chunk in [event.chunk for event in stream if event.type == "chunk"]:
            with pytest.raises(InvalidMessage, match="piece of a stream; append the stream's current_comp"):
                one.append(chunk)
        one.append(stream.current_completion_snapshot)
        one.append(stream.get_final_completion())
    assert stored(one) == [assistant("On it.", call("c1", q="x"))] * 2
    assert one.status().usage == {"gpt-test": Usage(2, 24, 6)}


@pytest.mark.parametrize(
    ("message", "said"),
    [
        (completion("a") | {"choices": completion("a")["choices"] * 2}, "has 2 choices; append the one"),
        (completion("a") | {"choices": []}, "completion with no message"),
        (completion("a") | {"choices": None, "error": {}}, "completion with no message"),
        ({"role": "tool", "content": "x"}, "no tool_call_id"),
        (calling({"id": "a"}), "tool call without"),
        (assistant("x") | {"tool_calls": "look"}, "not a list"),
        (user("x") | {"tool_calls": [function_call("a")]}, "only 'assistant' makes calls"),
        (user({"type": "image_url", "image_url": {}}), "incomplete; give its url"),
        (user({"type": "input_audio", "input_audio": {"data": "QQ=="}}), "give its data and format"),
    ],
)
def test_a_bad_message_is_refused_with_its_batch(one, message, said):
    with pytest.raises(InvalidMessage, match=f"message 2 of 2 .*{said}"):
        one.append("Fine.", message)
    assert not one.status().exists


@pytest.mark.parametrize(
    ("reply", "stop_reason", "is_sent"),
    [
        (completion("Half a", finish="length"), "max_tokens", True),
        (completion("Half a", finish="eos"), "end_turn", True),
        (completion("Half a", finish="content_filter"), "refusal", False),
        (completion(None, refusal="Half a"), "end_turn", True),
        (completion("Half a", function_call("a"), finish="stop"), "tool_use", True),
        (completion(None, audio={"id": "a", "data": "QQ==", "transcript": "Half a"}), "end_turn", True),
        (completion(None, finish="length", reasoning_content="Half a"), "max_tokens", False),
    ],
)
def test_how_a_reply_ended(one, reply, stop_reason, is_sent):
    one.append("Go.", reply)
    assert one.entry(1).reply["stop_reason"] == stop_reason
    assert "Half a" in dump(one.entry(1).message)
    assert ("Half a" in dump(sent(one))) == is_sent


def test_media_comes_back_as_it_went_in_and_claude_gets_what_it_can_take(one):
    pdf = "data:application/pdf;base64," + file(pdf_bytes())["source"]["data"]
    prompt = user(
        "What are these?",
        {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}},
        {"type": "image_url", "image_url": {"url": "https://example.org/fern.png"}},
        {"type": "file", "file": {"file_data": pdf, "filename": "plan.pdf"}},
        {"type": "file", "file": {"file_id": "file-1"}},
        {"type": "input_audio", "input_audio": {"data": "UklG" * 50_000, "format": "wav"}},
    )
    with one.turn(prompt["content"]):
        assert sent(one) == [prompt]
    kinds = [block["type"] for block in one.context().messages[0]["content"]]
    assert kinds == ["text", "image", "image", "document", "text", "text"]
    assert one.status().tokens < 15_000 and not one.search("UklG" * 10)


@pytest.mark.parametrize("first", [10_000, 30_000], ids=["in the limit", "over it by itself"])
def test_sound_counts_toward_the_limit_on_bytes(sync_store, first):
    session = sync_store.session(policy=Policy(max_request_bytes=100_000))
    for data in ("AAAA" * first, "BBBB" * 10_000, "CCCC" * 10_000):
        session.append(user({"type": "input_audio", "input_audio": {"data": data, "format": "mp3"}}))
        assert len(dump(sent(session))) < 100_000
        session.append(assistant("Go on."))
    assert "CCCC" in dump(sent(session))


def test_what_tools_return_besides_text_follows_all_the_results(one):
    one.append(
        "Show me.",
        assistant(call("a"), call("b")),
        user(result("a", [text("A plot."), image()]), result("b", "No disk.", is_error=True), "Hurry."),
    )
    picture = {"type": "image_url", "image_url": {"url": PNG}}
    assert sent(one)[2:] == [
        tool("a", "A plot.\n[1 attached, in the next user message]"),
        tool("b", "[error] No disk."),
        user("Returned by the tool call a:", picture, "Hurry."),
    ]


def test_speakers_have_names_for_openai_and_labels_for_claude(one, url):
    one.append(user("North bed.") | {"name": "Ines"}, assistant("Noted.") | {"name": "gardener"})
    one.append("South bed.", speaker="Tomás <da> Silva")
    one.append(user("Mine.") | {"name": "system"})
    assert [entry.speaker for entry in one.history()] == ["Ines", "gardener", "Tomás <da> Silva", "system"]
    assert sent(one) == [
        user("North bed.") | {"name": "Ines"},
        assistant("Noted.") | {"name": "gardener"},
        user("South bed.") | {"name": "Tomás_da_Silva"},
        user("Mine.") | {"name": "system"},
    ]
    assert one.context().messages == [
        user("Ines:", "North bed."),
        assistant("Noted."),
        user("South bed."),
        user('"system":', "Mine."),
    ]
    one.redact(0)
    assert "Ines" not in dump([sent(one), one.context().messages])


def test_a_process_that_has_not_seen_a_long_session_has_its_names(one, url):
    for number, message in enumerate(chat(30, filler=5)):
        one.append(message, speaker=f"p{number}")
    with MemStore(url) as other:
        assert [message.get("name") for message in sent(other.session("s"))[:60]] == [
            f"p{number}" for number in range(60)
        ]


def test_ids_and_names_are_made_legal_and_stay_apart(one):
    first, second = "toolu_" + "x" * 60 + "1", "toolu_" + "x" * 60 + "2"
    one.append("Go.", assistant(call(first, "files.read")), assistant("And.", call(second, "n" * 100)))
    one.append(user(result(first, "one"), result(second, "two")))
    one.append(calling(function_call(""), function_call("")), tool("", "three"), tool("", "four"))
    messages = sent(one)
    ids = [made["id"] for message in messages for made in message.get("tool_calls", ())]
    results = {
        message["tool_call_id"]: message["content"] for message in messages if message["role"] == "tool"
    }
    assert [results[id] for id in ids] == ["one", "two", "three", "four"]


def test_broken_arguments_are_sent_as_json_and_a_custom_call_as_its_text(one):
    broken = {"id": "a", "type": "function", "function": {"name": "look", "arguments": '{"q": "unfin'}}
    custom = {"id": "b", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    sql = {"type": "custom", "custom": {"name": "sql", "format": {"type": "text"}}}
    one.append("Go.", calling(broken, custom), tool("a"), tool("b"))
    first, second = sent(one, tools=[sql])[1]["tool_calls"]
    assert (json.loads(first["function"]["arguments"]), second) == ({"arguments": '{"q": "unfin'}, custom)
    assert one.context(tools=[sql]).to_openai()["tools"] == [sql]


def test_geminis_signatures_go_back_to_it_alone(one):
    one.append("Go.", assistant(call("toolu_1")), tool("toolu_1"))
    one.append(
        completion(None, function_call("") | {"extra_content": SIGNED}, model="gemini-3-pro"), tool("")
    )

    def signatures(**arguments):
        messages = one.context(**arguments).to_openai()["messages"]
        return [made.get("extra_content") for message in messages for made in message.get("tool_calls", ())]

    skip = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert signatures() == signatures(model="models/gemini-3-pro") == [skip, SIGNED]
    signatures()[1]["google"].clear()
    assert signatures() == [skip, SIGNED]
    assert signatures(model="gemini-3-flash") == [skip, skip]
    assert "extra_content" not in dump(sent(one, model="gpt-test"))


def test_reasoning_takes_only_what_is_left_of_the_budget(sync_store):
    session = sync_store.session(policy=Policy(context_tokens=3000))
    session.append("Go.")
    for number in range(10):
        reply = completion(None, function_call(f"c{number}"), model="deep-1", reasoning_content=FILLER * 30)
        session.append(reply, tool(f"c{number}"))
    context = session.context(model="deep-1")
    lengths = [
        len(m["reasoning_content"]) for m in context.to_openai()["messages"] if m["role"] == "assistant"
    ]
    assert context.omitted == 0 and len(lengths) == 10
    assert lengths == sorted(lengths) and lengths[0] == 0 < lengths[-1]


def test_calls_that_share_an_id_are_all_open_and_are_answered_in_order(session):
    with session.turn("Weather?") as turn:
        turn.append(completion(None, function_call("", city="Paris"), function_call("", city="Rome")))
        for made in turn.open_calls:
            turn.add_result(made["id"], made["input"]["city"])
        assert turn.open_calls == []
    _, reply, *results = sent(session)
    assert [
        (made["id"], json.loads(made["function"]["arguments"])["city"]) for made in reply["tool_calls"]
    ] == [(each["tool_call_id"], each["content"]) for each in results]


def test_run_keeps_the_order_of_calls_that_share_an_id(one, model):
    @anthropic.beta_tool
    def look(q: str) -> str:
        """Looks."""
        time.sleep(0.2 * (q == "slow"))
        return q

    model.script([call("same", q="slow"), call("same", q="quick")], "Done.")
    one.run(model.client(), "Go.", tools=[look], model="claude-test", max_tokens=100)
    assert [message["content"] for message in sent(one) if message["role"] == "tool"] == ["slow", "quick"]


def test_roles_alternate_around_what_memstore_adds(one):
    one.append(*chat(12), "One.", "Two.")
    one.compact(lambda request: "Crates were moved.")
    one.pin("rule", "Be brief.")
    one.remind("Stay on the task.")
    messages = sent(one)
    assert [message["role"] for message in messages] == ["user", "assistant"] * (len(messages) // 2) + [
        "user"
    ]
    assert all(
        words in dump(messages) for words in ("q0:", "Crates were", "Be brief.", r"One.\n\nTwo.\n\n<nag")
    )


def test_an_upload_outlives_repairs_to_the_blocks_beside_it(one):
    upload = {"type": "file", "file": {"file_id": "file-1"}}
    video = {"type": "video_url", "video_url": {"url": "data:video/mp4;base64," + "AAAA" * 5000}}
    one.append(user("", image(media_type="image/gif"), upload, video))
    assert sent(one) == [user({"type": "image_url", "image_url": {"url": PNG}}, upload, "[video_url]")]


def test_openais_other_tool_formats_are_converted_and_counted(one):
    one.append("Go.")
    for flat in (LOOK["function"], LOOK["function"] | {"type": "function"}):
        context = one.context(tools=[flat])
        assert (context["tools"], context.to_openai()["tools"]) == ([CLAUDES_LOOK], [LOOK])
    grammar = {"type": "grammar", "grammar": {"syntax": "lark", "definition": FILLER * 200}}
    assert one.context(tools=[{"type": "custom", "custom": {"name": "sql", "format": grammar}}]).tokens > 3000


def test_reasoning_that_only_the_total_counts_is_output(one):
    one.append(
        "Go.", completion("So.", usage={"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 900})
    )
    assert one.status().usage == {"gpt-test": Usage(1, 100, 800)}


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_goes_back_beside_calls_to_the_model_that_is_named(one, field):
    reply = completion(None, function_call("a"), model="deep-1", **{field: "Secret plan. " * 200})
    one.append("Go.", reply, tool("a"), completion("Done.", model="deep-1", **{field: "Other plan."}))
    context = one.context(model="deep-1")
    assert [message.get(field) for message in context.to_openai()["messages"]][1::2] == [
        "Secret plan. " * 200,
        None,
    ]
    assert context.tokens < 600
    assert "plan" not in dump([sent(one), sent(one, model="gpt-test"), context.messages])
    assert not one.search("plan")


def test_what_only_claude_has_becomes_text_or_is_left_out(one):
    one.append("Old.", assistant("Older."), "Search.")
    one.append(
        assistant(api_summary("They met."), thinking(), server_call("s1"), server_result("s1"), "It ", "is.")
    )
    summary, reply, _ = sent(one)
    assert summary == user("<summary>They met.</summary>")
    assert reply["content"].startswith("[call web_search]") and reply["content"].endswith("\nIt is.")

    context = one.context(tools=[{"type": "web_search_20250305", "name": "web_search"}])
    with pytest.warns(UserWarning, match="left out the tool 'web_search_20250305'") as caught:
        assert "tools" not in context.to_openai()
    assert caught[0].filename == __file__
    with pytest.raises(InvalidArgument, match="up to 64 letters"):
        one.context(tools=[CLAUDES_LOOK | {"name": "n" * 65}]).to_openai()
    with pytest.raises(InvalidArgument, match="without native="):
        one.context(native="mine").to_openai()


def test_there_is_one_system_message_and_it_is_first(one):
    one.append({"role": "developer", "content": "Be kind."}, "Hi", assistant("Hello."))
    one.append({"role": "system", "content": "It is night."}, "Well?")
    one.remind("Stay on the task.")
    messages = sent(one, system=[text("Be brief.")])
    assert [m["content"] for m in messages if m["role"] == "system"] == ["Be brief.\n\nBe kind."]
    assert (
        messages[0]["role"] == "system" and "It is night." in dump(messages) and "Stay on" in dump(messages)
    )


def test_another_tokenizers_lower_count_does_not_let_claudes_context_grow(sync_store):
    def tokens_after(share, as_reply):
        session = sync_store.session()
        session.append(*chat(20), "Well?")
        real = int(session.context().tokens * share)
        session.append(as_reply(real), "And?")
        return session.context().tokens / real * share

    def openais(real):
        return completion("So.", usage={"prompt_tokens": real, "completion_tokens": 2})

    assert tokens_after(0.6, lambda real: assistant("So.") | {"usage": {"input_tokens": real}}) < 0.7
    assert tokens_after(0.6, openais) > 1
    assert tokens_after(1.5, openais) > 1.5


def test_recover_does_not_take_openais_indexes_for_its_own(one, api):
    one.append(user("Look.", image()), assistant("Seen."), "Again.")
    api.script = [failure(400, "Invalid 'messages[1].content[0]': no good.")]
    context = one.context(system="Be brief.")
    with pytest.raises(openai.BadRequestError) as caught:
        api.create(**context.to_openai())
    assert not one.recover(caught.value, context)
    assert blocks(one.context(), "image") and not any(entry.set_aside for entry in one.history())


@pytest.mark.parametrize("seed", range(8))
def test_extras_never_take_a_context_over_its_budget(sync_store, url, seed):
    rng, budget = random.Random(seed), random.Random(seed).choice([1200, 3000])
    session = sync_store.session("s", policy=Policy(context_tokens=budget))

    def words():
        return FILLER * rng.choice([1, 1, 5, 30, 200])

    def sound():
        return {
            "type": "input_audio",
            "input_audio": {"data": "A" * rng.choice([400, 400_000]), "format": "mp3"},
        }

    makers = [
        lambda: user(words()) | {"name": "Ines " * rng.choice([1, 40])},
        lambda: user(words(), sound()),
        lambda: completion(words(), function_call("c"), model="deep", reasoning_content=words()),
        lambda: tool("c", words()),
    ]
    with MemStore(url, cache_bytes=0) as uncached:
        for _ in range(25):
            session.append(rng.choice(makers)())
            context = session.context(model="deep")
            request = context.to_openai()
            assert request == uncached.session("s").context(model="deep").to_openai()
            assert context.tokens <= budget and check_request(context) == []
            assert dump(request).count(FILLER.strip()) * 15 + dump(request).count("A" * 500) < budget
            for message in request["messages"]:
                message.pop("reasoning_content", None)
            assert check_chat(request) == []
