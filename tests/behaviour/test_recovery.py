"""When the API refuses a block by a rule that memstore does not know, the refusal mends the session."""

import anthropic
import httpx2
import pytest
from anthropic import beta_tool

from memstore import InvalidArgument, MemStore
from memstore.testing import Reply, StandIn
from support.bridge import client_for
from support.histories import FALLBACK, api_summary, image, notes, server_call, server_result
from support.messages import FILLER, assistant, blocks, call, chat, dump, result, stored, text, thinking, user

REQUEST = {"model": "m", "max_tokens": 9}
BAD = text("A CURSED line.")
LINKED = {"type": "image", "source": {"type": "url", "url": "https://example.org/a.png"}}


def is_cursed(block):
    return "CURSED" in dump({name: value for name, value in block.items() if not isinstance(value, list)})


@pytest.fixture
def session(sync_store):
    return sync_store.session("s")


def refusal(model, context):
    with pytest.raises(anthropic.APIStatusError) as caught:
        model.client().messages.create(**REQUEST, **context)
    return caught.value


@pytest.mark.parametrize("code", [None, "media_processing_failed"])
def test_run_answers_and_no_other_process_sends_that_block(store, model, processes, code):
    @beta_tool
    def look() -> list:
        """Fetch the page."""
        return [text("Fine."), BAD, notes("A CURSED page.")]

    session = store.session("s")
    model.refuse_blocks(is_cursed, error_code=code)
    model.script([call("a")], "Done.")
    assert session.run(client_for(session, model), "Go.", tools=[look], **REQUEST).text == "Done."
    assert len(model.refusals) == (1 if code else 2) and "Fine." in dump(model.requests[-1])
    elsewhere = processes.agent("print(dump(MemStore().session('s').context()))").finish()
    assert "CURSED" not in elsewhere and elsewhere.count("as the API refused it") == 2


HISTORIES = {
    "a string": ["A CURSED line.", assistant("Read.")],
    "a reply's block": [assistant("Fine.", BAD)],
    "a call": [assistant(call("a", what="CURSED"), call("b")), user(result("a"), result("b", "Fine."))],
    "a result": [assistant(call("a"), call("b")), user(result("a", "Fine.")), user(result("b", "CURSED"))],
    "a late result": [assistant(call("a.1")), "Fine.", user(result("a.1", [None, BAD]))],
    "an orphan": [user(result("gone", "CURSED"))],
    "a block after blank ones": [user(" ", text(""), "Fine.", BAD), assistant("Read.")],
    "twins": [user(BAD, "Fine.", BAD), assistant("Read.")],
    "a clipped result": [
        assistant(call("a")),
        user(result("a", [text("Fine."), text("CURSED " + FILLER * 900)])),
    ],
    "an unknown type": [assistant({"type": "hologram", "of": "CURSED"}, "Fine.")],
    "a server call": [
        assistant(server_call("srvtoolu_1") | {"input": {"q": "CURSED"}}, server_result("srvtoolu_1"))
    ],
    "a system message": [{"role": "system", "content": "CURSED"}, assistant("Read.")],
}


@pytest.mark.parametrize("name", HISTORIES)
def test_the_block_is_found_whatever_repairs_made_of_it_and_the_log_keeps_it(session, model, url, name):
    session.append(*chat(1), *HISTORIES[name], *chat(1, start=1))
    model.refuse_blocks(is_cursed)
    before, log = dump(session.context()), stored(session)
    session.run(model.client(), "Go.", **REQUEST)
    with MemStore(url) as elsewhere:
        context = elsewhere.session("s").context()
    assert "CURSED" not in dump(context) and ("Fine." in dump(context)) == ("Fine." in before)
    [seq] = [entry.seq for entry in session.history() if entry.set_aside]
    assert (seq, "set_aside") in [(repair.seq, repair.kind) for repair in context.repairs]
    assert stored(session)[:-2] == log and session.search("cursed")[0].seq == seq
    assert (session.restore(seq), session.restore(seq)) == (True, False)
    session.rewind(len(log))
    assert dump(session.context()) == before


def test_a_block_in_the_merged_start_and_another_agent_s_words_are_found(sync_store, model):
    session = sync_store.session("s", agent="a", max_messages=6)
    session.append(user("Fine.", BAD), *chat(9))
    sync_store.session("s", agent="b").append(assistant(BAD))
    model.refuse_blocks(is_cursed)
    session.run(model.client(), "Go.", **REQUEST)
    assert [entry.seq for entry in session.history() if entry.set_aside] == [0, 19]
    assert "Fine." in dump(model.requests[-1])


def test_the_sender_of_the_newest_prompt_is_told(session, model):
    session.append(user(BAD), assistant("Read."))
    model.refuse_blocks(is_cursed, error_code="media_processing_failed")
    with pytest.raises(anthropic.BadRequestError):
        session.run(model.client(), [BAD], **REQUEST)
    assert [entry.set_aside for entry in session.history()] == [False, False]
    assert session.run(model.client(), "Sorry.", **REQUEST).stop_reason == "end_turn"


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ("This model does not support images.", None),
        ("Input tag 'text' found using 'type' does not match any of the expected tags: 'image'", None),
        ("URL sources are not available on Bedrock.", None),
        ("Unresolved.", "tool_reference_unresolved"),
    ],
)
def test_an_error_of_this_model_or_these_tools_changes_only_this_handle(
    session, sync_store, model, error, code
):
    session.append(user(BAD), assistant("Read."))
    model.refuse_blocks(is_cursed, error, error_code=code)
    for _ in range(2):
        session.run(model.client(), "Go.", **REQUEST)
    assert len(model.refusals) == 1 and "CURSED" in dump(sync_store.session("s").context())
    assert session.restore(0) and "CURSED" in dump(session.context())


def test_a_field_that_this_endpoint_lacks_is_left_out_and_no_block_is(session, sync_store, model):
    calls = [call(f"c{n}") | {"caller": {"type": "direct"}} for n in range(12)]
    session.append(
        "Go.", assistant(*calls), user(*(result(each["id"]) for each in calls)), assistant("Done.")
    )
    model.script(
        Reply(status=400, error="messages.1.content.0.tool_use.caller: Extra inputs are not permitted")
    )
    session.run(model.client(), "More.", **REQUEST)
    assert blocks(model.requests[-1], "tool_use") == [call(f"c{n}") for n in range(12)]
    assert blocks(sync_store.session("s").context(), "tool_use") == calls


def test_a_model_that_takes_no_images_loses_all_of_them_in_one_try(session, model):
    session.append(*[m for _ in range(12) for m in (user(image(), "See."), assistant("Seen."))])
    model.refuse_blocks(lambda block: block["type"] == "image", "This model does not support images.")
    session.run(model.client(), "Go.", **REQUEST)
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("block", "failure"),
    [
        (
            api_summary(signature="c2ln"),
            Reply(status=400, details={"error_code": "compaction_signature_invalid"}),
        ),
        (LINKED, Reply(status=403, details={"error_code": "organization_media_urls_disabled"})),
        (thinking(), Reply(status=400, error="messages.1.content.1: `thinking` blocks cannot be modified.")),
    ],
)
def test_a_block_is_found_by_what_the_error_is_about(session, model, block, failure):
    is_reply = block["type"] != "image"
    session.append(user("Hi.", *[block] * (not is_reply)), assistant(*[block] * is_reply, "Hello."), "Go.")
    context = session.context()
    assert blocks(context, block["type"])
    error = anthropic.APIStatusError(
        "",
        response=httpx2.Response(failure.status, request=httpx2.Request("POST", model.url)),
        body={"error": {"message": failure.error, "details": failure.details}},
    )
    assert session.recover(error, context)
    assert not blocks(session.context(), block["type"]) and "Hello." in dump(session.context())


def test_an_error_from_before_a_deletion_leaves_the_new_session_alone(session, model):
    session.append(user(BAD), assistant("Read."), "Go.")
    model.refuse_blocks(is_cursed)
    error = refusal(model, context := session.context())
    session.delete()
    session.append("Innocent.")
    assert not session.recover(error, context) and not session.entry(0).set_aside


def test_thinking_with_a_bad_signature_goes_and_new_thinking_holds(session, model):
    session.append("Pick.", assistant(thinking("forged"), "Beans."), "Why?")
    context = session.context()
    assert session.recover(refusal(model, context), context)
    model.script([thinking(), text("Easy.")])
    session.append(model.client().messages.create(**REQUEST, **session.context()), "Ta.")
    assert len(blocks(session.context(), "thinking")) == 1 and "Beans." in dump(session.context())


def test_an_expired_file_is_found_by_its_id(session, model):
    files = [{"type": "image", "source": {"type": "file", "file_id": name}} for name in ("file_1", "file_12")]
    session.append(user(*files), assistant("Seen."))
    model.script(Reply(status=404, error="File not found: file_12."))
    session.run(model.client(), "Go.", **REQUEST)
    assert blocks(model.requests[-1], "image") == files[:1]


@pytest.mark.parametrize(
    "failure",
    [
        Reply(status=400, error="prompt is too long: 9 tokens > 8 maximum"),
        Reply(status=400, error="messages.77.content.0: no such block"),
        Reply(status=400, error="messages.0.content.0.text.cache_control: Extra inputs are not permitted"),
        Reply(status=400, error="messages.1.content.0: the pins"),
        Reply(status=500, error="messages.0.content.0: a fault of the server's"),
    ],
)
def test_an_error_that_names_no_stored_block_changes_nothing(session, model, failure):
    session.pin("rule", "Be kind.")
    session.append(*chat(1), "Go.")
    context, stamp = session.context(), session.status().stamp
    model.script(failure)
    assert not session.recover(refusal(model, context), context) and not session.recover(
        ValueError(), context
    )
    assert (session.status().stamp, dict(session.context())) == (stamp, dict(context))


def test_two_processes_may_recover_from_the_same_error(session, sync_store, model):
    session.append(user("Fine.", BAD), assistant("Read."), "Go.")
    model.refuse_blocks(is_cursed)
    first, second = session.context(), (other := sync_store.session("s")).context()
    error = refusal(model, first)
    assert session.recover(error, first) and other.recover(error, second)
    assert "Fine." in dump(other.context())
    with pytest.raises(InvalidArgument, match="for this session"):
        sync_store.session("t").recover(error, first)


def test_retries_are_bounded(session, model):
    session.append(user(*[image()] * 12), assistant("Seen."))
    model.refuse_blocks(lambda block: block["type"] == "image")
    with pytest.raises(anthropic.BadRequestError):
        session.run(model.client(), "Go.", **REQUEST)
    assert len(model.requests) == 9
    assert session.run(model.client(), "Again.", **REQUEST).stop_reason == "end_turn"


def test_a_note_that_is_refused_too_ends_the_tries(session, model):
    session.append(user("Fine.", BAD), assistant("Read."))
    model.refuse_blocks(lambda block: is_cursed(block) or "refused" in block.get("text", ""))
    with pytest.raises(anthropic.BadRequestError):
        session.run(model.client(), "Go.", **REQUEST)
    assert len(model.requests) == 2


def test_it_stays_out_of_summaries_recall_forks_and_exports(session, sync_store, model, tmp_path):
    session.append(*chat(1), user("Fine.", BAD), *chat(20))
    model.refuse_blocks(is_cursed)
    session.run(model.client(), "Go.", **REQUEST)
    session.export(tmp_path / "s.jsonl")
    for copy in (session.fork(), sync_store.import_session(tmp_path / "s.jsonl", "copy")):
        assert "CURSED" not in dump(copy.context()) and copy.restore(2)
    given = []
    assert session.compact(lambda request: given.append(request.transcript()) or "Short.")
    assert "Fine." in given[0]
    said = [*given, dump(session.context(recall="cursed line")), session.recall_tool().call({"seq": 2})]
    assert "CURSED" not in str(said)


@pytest.mark.parametrize("in_result", [False, True])
def test_run_takes_a_refused_exchange_out_of_later_contexts(session, model, in_result):
    @beta_tool
    def look() -> str:
        """Fetch the page."""
        return "A CURSED page."

    session.append(*chat(1))
    model.script(*[[call("a")]] * in_result, Reply([text("Well, CURSED"), call("b")], stop_reason="refusal"))
    for _ in range(2):
        answer = session.run(
            model.client(), "Read." if in_result else [BAD], tools=[look], key="k", **REQUEST
        )
        assert answer.stop_reason == "refusal"
    session.run(model.client(), "What is 2 + 2?", tools=[look], **REQUEST)
    last = model.requests[-1]
    assert (len(model.requests), model.refusals) == (2 + in_result, [])
    assert "CURSED" not in dump(last) and "q0:" in dump(last) and len(blocks(last, "tool_use")) == in_result


@pytest.mark.parametrize("where", ["an earlier prompt", "a call", "a summary", "mail", "nowhere in mail"])
def test_refusals_end_wherever_their_cause_lay_and_innocent_mail_stays(sync_store, where):
    session, lead = sync_store.session("s", agent="a", keep_recent=2), sync_store.session("s", agent="lead")

    @beta_tool
    def look(what: str = "") -> str:
        """Look."""
        if where == "a summary":
            session.compact(lambda request: "CURSED." if "Go." in request.transcript() else "Short.")
        return FILLER * 20

    session.append(*chat(9, filler=9), *["CURSED"] * (where == "an earlier prompt"))
    lead.mailbox.send("a", "CURSED mail." if where == "mail" else "Stop the deploy.")
    with StandIn(
        lambda request: Reply([], stop_reason="refusal") if "CURSED" in dump(request) else "Fine."
    ) as model:
        if where in ("a call", "a summary"):
            model.script(
                [call("a", what="CURSED" if where == "a call" else "")],
                *[[call("b")], [call("c")]] * (where == "a summary"),
            )
        prompts = ["CURSED" if where == "nowhere in mail" else "Go.", "Again.", "Once more."]
        stops = [
            session.run(model.client(), prompt, tools=[look], **REQUEST).stop_reason for prompt in prompts
        ]
    assert stops == ["refusal", "refusal" if where == "mail" else "end_turn", "end_turn"]
    assert [entry.set_aside for entry in session.history() if entry.mail] == [where == "mail"]
    assert not session.entry(17).set_aside


def test_run_does_not_run_a_call_from_before_a_fallback(session, model):
    runs = []

    @beta_tool
    def look() -> str:
        """Refund the order."""
        return runs.append(1) or "Refunded."

    model.script([call("a"), FALLBACK, call("b")])
    session.run(model.client(), "Go.", tools=[look], **REQUEST)
    assert (runs, model.refusals, len(blocks(stored(session), "tool_result"))) == ([1], [], 1)
