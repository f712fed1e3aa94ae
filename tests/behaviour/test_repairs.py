"""Documents, citations, tools, other providers' blocks and the API's own summaries, as contexts send them."""

import base64
import json
import re
import sys
import zlib
from pathlib import Path

import pytest

from memstore import ContextTooLarge
from memstore._context.repair.fields import BLOCK_FIELDS, PLACES
from memstore._messages import media
from memstore._messages.models import model_name
from memstore.testing import check_request
from support.histories import (
    FALLBACK,
    WEB_CITATION,
    api_summary,
    code_calling,
    code_result,
    file,
    image,
    image_data,
    locked_pdf,
    notes,
    passage,
    pdf_bytes,
    quoting,
    quoting_a_page,
    quoting_a_passage,
    reference,
    server_call,
    server_result,
    tool_change,
)
from support.messages import FILLER, assistant, blocks, call, chat, dump, result, text, thinking, user

TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("look", "refund")]
REMOVAL = tool_change("removal", "refund")


def system(*content):
    return {"role": "system", "content": list(content)}


@pytest.fixture
def session(sync_store):
    return sync_store.session("s", system_messages=True)


def sent(session, **arguments):
    context = session.context(**arguments)
    assert check_request(context, system_messages=True) == []
    return context


def summarise(session):
    assert session.compact(lambda request: "Short.")


def test_the_shapes_are_the_installed_sdk_s_and_each_type_has_been_looked_at(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    shapes = __import__("block_shapes")
    del sys.modules["block_shapes"]
    assert shapes.FILE.read_text() == shapes.text(), "run scripts/block_shapes.py"
    assert BLOCK_FIELDS.keys() == PLACES.keys(), "give each new type its place in fields.py"


# Documents


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (file(locked_pdf()), "encrypted"),
        (file(pdf_bytes()[:300]), "cut short"),
        (file(b"%PDF-1.7\n%%EOF"), "no pages"),
        (file(b"", title="Payslip"), "(Payslip) is left out here: it is empty"),
        (file(b"PK\x03\x04\xff\x00"), "not a PDF"),
        (file(b"x") | {"source": {"type": "base64", "data": "not base64!"}}, "not valid base64"),
        ({"type": "document", "source": {}}, "no source"),
        ({"type": "document", "source": {"type": "file"}}, "no source"),
        (notes(" "), "is empty"),
    ],
)
def test_a_document_that_cannot_be_opened_becomes_a_note(session, document, said):
    session.append(
        "Fetch it.", assistant(call("a")), user(result("a", [document])), user(document, "And this?")
    )
    context = sent(session)
    assert (blocks(context, "document"), dump(context).count(said)) == ([], 2)
    assert [(repair.seq, repair.kind) for repair in context.repairs] == [(2, "document"), (3, "document")]


def test_text_is_sent_as_text_and_a_pdf_as_a_pdf_whatever_their_labels(session):
    session.append(
        user(file("\ufeffplant,count\nпапоротник,12".encode(), "text/csv"), file(pdf_bytes(), "text/plain"))
    )
    table, scan = blocks(sent(session), "document")
    assert (table["source"], scan) == (notes("plant,count\nпапоротник,12")["source"], file(pdf_bytes()))


def test_a_hostile_pdf_gets_a_bounded_amount_of_work(monkeypatch):
    inflated, inflate = [], zlib.decompressobj

    class Counting:
        def decompress(self, data, most):
            inflated.append(min(most, 8 << 20))
            return inflate().decompress(data, most)

    monkeypatch.setattr(media.zlib, "decompressobj", Counting)
    broken = b"/ObjStm stream\n" + zlib.compress(bytes(8 << 20))[:-1] + b"xendstream"
    for body in (broken * 500, b"/ObjStm" * 2_000_000, b"/Encrypt<<" * 1_000_000):
        raw = b"%PDF-1.7\n/ObjStm" + bytes(2000) + body + b"%%EOF"
        assert (media.pdf_pages(base64.b64encode(raw).decode()), media.pdf_problem(raw)) == (None, None)
    assert 0 < sum(inflated) <= 40 << 20
    assert media.pdf_pages(base64.b64encode(b"/Type/Page " * 1_000_000).decode()) == 10_000


@pytest.mark.parametrize("document", [file(pdf_bytes(15)), notes(FILLER * 3000), file(pdf_bytes(14))])
def test_a_document_in_the_newest_prompt_is_sent_whole_or_the_call_raises(session, document):
    session.append(*chat(2), user(document, "Sum it up."))
    with pytest.raises(ContextTooLarge, match=r"documents in the newest prompt.*raise context_tokens"):
        session.context(system=FILLER * 100)
    session.append("Never mind.")
    assert "Never mind." in dump(sent(session, system=FILLER * 100))


@pytest.mark.parametrize("before", [[], chat(3)], ids=["opening", "later"])
@pytest.mark.parametrize("policy", [{}, {"max_messages": 6}], ids=["plain", "merged"])
def test_the_prompt_s_document_outlasts_a_long_tool_loop(sync_store, before, policy):
    session = sync_store.session("s", context_tokens=10_000, **policy)
    session.append(*before, user(file(pdf_bytes(2)), "Check it."))
    for number in range(12):
        session.append(assistant(call(f"c{number}")), user(result(f"c{number}", FILLER * 100)))
        context = sent(session)
        assert blocks(context, "document") == [file(pdf_bytes(2))] and context.tokens <= 10_000
    assert context.omitted


def test_a_turn_whose_document_has_no_room_is_taken_back(session, model):
    with pytest.raises(ContextTooLarge):
        session.run(model.client(), [file(pdf_bytes(15))], model="m", max_tokens=9)
    assert (list(session.history()), model.requests) == ([], [])


# Citations


def cited(context):
    return [citation for block in blocks(context, "text") for citation in block.get("citations", ())]


@pytest.mark.parametrize("loss", [summarise, lambda s: s.redact(2), lambda s: s.rewind(2, before=3)])
@pytest.mark.parametrize(("source", "quote"), [(notes, quoting), (passage, quoting_a_passage)])
def test_citations_are_renumbered_or_dropped_with_their_sources(session, loss, source, quote):
    shed, plot = "The shed costs 40.", "The plot costs 90."
    session.append(*chat(1), user(source(shed), "Read."), assistant("Read."), *chat(10))
    session.append(
        user(source(plot), "Both?"), assistant(text("130.", citations=[quote(shed), quote(plot, 1)])), "Ta."
    )
    assert (cited(sent(session)), sent(session).repairs) == ([quote(shed), quote(plot, 1)], [])
    loss(session)
    assert cited(sent(session)) == [quote(plot, 0)]


def test_a_web_citation_goes_with_its_search(session):
    said = text("At noon.", citations=[WEB_CITATION])
    session.append(*chat(1), "Tide?", assistant(server_call("srvtoolu_1"), server_result("srvtoolu_1"), said))
    session.append(*chat(10), "Again?", assistant(said), "Ta.")
    assert len(cited(sent(session))) == 2
    summarise(session)
    assert cited(sent(session)) == [] and "At noon." in dump(sent(session))


def test_a_page_is_not_credited_to_another_pdf(session):
    on = {"citations": {"enabled": True}}
    citations = [quoting_a_page(0), quoting_a_page(2, "Lease")]
    pdfs = file(pdf_bytes(), **on), file(pdf_bytes(), title="Lease", **on)
    session.append("Hi.", user(pdfs[0]), user(*pdfs), assistant(text("So.", citations=citations)), "Ta.")
    assert cited(sent(session)) == citations
    session.redact(1)
    assert cited(sent(session)) == [quoting_a_page(1, "Lease")]


@pytest.mark.parametrize("source", [notes, passage])
def test_citations_are_on_for_all_sources_while_they_are_for_any(session, source):
    session.append(user(source("Beans.", cited=False), "One."), assistant("Read."))
    session.append(user(source("Ferns."), "Two."))
    assert blocks(sent(session), source("x")["type"]) == [source("Beans."), source("Ferns.")]
    session.rewind(2)
    assert blocks(sent(session), source("x")["type"]) == [source("Beans.", cited=False)]


# Tools


def test_names_and_server_ids_take_the_form_that_the_api_has(session):
    run, inner = code_calling("call-7", "a")
    session.append("Go.", assistant(run, inner | {"name": "n" * 300}), user(result("a")))
    [run], [inner] = blocks(context := sent(session), "server_tool_use"), blocks(context, "tool_use")
    assert (run["id"], inner["caller"]["tool_id"], inner["name"]) == (
        "srvtoolu_call_7_1",
        run["id"],
        "n" * 200,
    )


def test_a_reference_is_sent_only_to_a_request_that_has_its_tool(session):
    found = {
        "type": "tool_search_tool_search_result",
        "tool_references": [reference("refund"), reference("look")],
    }
    search = server_call("srvtoolu_1") | {"name": "tool_search_tool_regex"}
    outcome = {"type": "tool_search_tool_result", "tool_use_id": "srvtoolu_1", "content": found}
    session.append(
        "Go.",
        assistant(search, outcome, call("a")),
        user(result("a", [reference("refund")])),
        system(REMOVAL),
    )
    assert sent(session, tools=TOOLS).repairs == session.context().repairs == []
    context = sent(session, tools=TOOLS[:1])
    assert blocks(context, "tool_reference") == [reference("look")] and "no longer available" in dump(context)


def test_results_name_the_toolset_of_their_call(session):
    state = {"type": "browser_state", "tabs": []}
    calls = [call("a") | {"toolset_name": "browser"}, call("b"), call("c") | {"toolset_name": "computer"}]
    session.append(
        "Go.",
        assistant(*calls),
        user(result("a", [state, state]), result("b", [state], toolset_name="browser")),
    )
    context = sent(session)
    assert [block.get("toolset_name") for block in blocks(context, "tool_result")] == [
        "browser",
        None,
        "computer",
    ]
    assert blocks(context, "browser_state") == [state]


def test_results_for_running_code_are_whole_and_take_no_room(sync_store):
    session, rows = sync_store.session("s", context_tokens=4000), json.dumps(list(range(9000)))
    ids = [f"c{number}" for number in range(80)]
    session.append(*chat(3), "Add them up.", assistant(*code_calling("srvtoolu_1", *ids[:10])))
    for call_id in ids[:9]:
        session.append(user(result(call_id, rows)))
    session.append(user(result(ids[9], [image()])))
    for handle in (session, sync_store.session("s", context_tokens=4001)):
        context = sent(handle, cache=True)
        contents = [block["content"] for block in blocks(context, "tool_result")]
        assert contents == [rows] * 9 + [[text("[image]")]]
        assert (context.omitted, context.tokens < 2000) == (0, True)
    session.append(assistant(code_result("srvtoolu_1"), "Done."), "Thanks.")
    assert dump(sent(session)).count(rows) == 9


def test_running_code_brings_no_summary_and_is_never_cut_from_its_calls(sync_store):
    session, rows = sync_store.session("s", context_tokens=6000), json.dumps(list(range(3000)))
    session.append(*chat(45), "Add them up.")
    run, *calls = code_calling("srvtoolu_1", *[f"c{number}" for number in range(40)])
    size = session.status().tokens
    for each in calls:
        session.append(assistant(*[run] * (each is calls[0]), each))
        session.append(user(result(each["id"], rows)))
        assert blocks(sent(session), "server_tool_use") == [run]
    assert session.context().omitted and session.status().tokens < size + 40 * 100


def test_a_pdf_that_was_saved_again_has_each_page_once():
    pages = b"".join(
        re.findall(rb"\d+ 0 obj\s*<<(?:(?!endobj).)*?/Type /Page\s.*?endobj\n", pdf_bytes(8), re.S)
    )
    assert pages.count(b"endobj") == 8
    assert media.pdf_pages(file(pdf_bytes(8) + pages + b"%%EOF")["source"]["data"]) == 8


def test_a_result_for_code_that_has_stopped_is_clipped_like_any_other(sync_store):
    session, rows = sync_store.session("s", context_tokens=4000), json.dumps(list(range(9000)))
    session.append(
        "Add them up.", assistant(*code_calling("srvtoolu_1", "a")), user(result("a", rows)), "Stop."
    )
    context = sent(session)
    assert "clipped from message 2" in dump(context) and 900 < context.tokens < 2000


def test_search_results_are_clipped_and_never_mixed_with_text(sync_store):
    session = sync_store.session("s", max_result_tokens=3000)
    long, mixed = [passage("Ten days."), passage(FILLER * 900)], [text("One match."), passage("Nine days.")]
    session.append("Go.", assistant(call("a"), call("b")), user(result("a", long), result("b", mixed)))
    context = sent(session)
    kinds = [[part["type"] for part in block["content"]] for block in blocks(context, "tool_result")]
    assert kinds == [["search_result"] * 2, ["text"] * 2]
    assert context.tokens < 3500 and "Ten days." in dump(context) and "Nine days." in dump(context)


# Changes of tools


def changes(context):
    return [
        b for message in context.messages if message["role"] == "system" for b in blocks(message, *CHANGES)
    ]


CHANGES = ("tool_addition", "tool_removal")


@pytest.mark.parametrize(
    "history",
    [
        ["Hi.", system(REMOVAL), system(text("Be brief."))],
        ["Hi.", system(REMOVAL), "And?"],
        ["Hi.", assistant("Hello."), system(REMOVAL)],
        [system(text("Rules."), REMOVAL), "Hi."],
        ["Hi.", assistant(call("a")), system(REMOVAL), user(result("a"))],
    ],
)
def test_a_removal_reaches_the_api_wherever_it_was_stored(session, history):
    session.append(*history)
    assert changes(sent(session, tools=TOOLS)) == [REMOVAL]


def test_changes_of_tools_hold_past_cuts_summaries_forks_and_exports(sync_store, tmp_path):
    session = sync_store.session("s", system_messages=True, context_tokens=3000)
    defined = {
        "type": "tool_addition",
        "tool": {"type": "tool_definition", "definition": TOOLS[0] | {"name": "new"}},
    }
    session.append("Hi.", system(tool_change("removal", "look"), defined), assistant("Hello."), "More.")
    session.append(
        system(tool_change("addition", "look"), REMOVAL), assistant("Yes."), *chat(100), "Refund it."
    )
    standing = {dump(change) for change in (defined, tool_change("addition", "look"), REMOVAL)}
    assert sent(session, tools=TOOLS).omitted
    session.export(tmp_path / "s.jsonl")
    copies = [session.fork(), sync_store.import_session(tmp_path / "s.jsonl", "copy")]
    summarise(session)
    for each in (session, *copies):
        assert set(map(dump, changes(sent(each, tools=TOOLS)))) == standing
    session.rewind(4, before=5)
    assert changes(sent(session, tools=TOOLS)) == [tool_change("removal", "look"), defined]


# Other providers and models


def test_other_providers_blocks_take_the_nearest_form_and_unknown_ones_pass(session):
    inline = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + image_data()}}
    of_mcp = {"type": "image", "data": image_data(), "mimeType": "image/png"}
    link, unknown = (
        {"type": "resource_link", "uri": "https://example.org/beds.md"},
        {"type": "hologram", "at": 1},
    )
    sound = {"type": "input_audio", "input_audio": {"data": "QUJD" * 9000, "format": "wav"}}
    session.append(user({"type": "input_text", "text": "Look."}, inline, unknown, sound))
    session.append(
        assistant({"type": "reasoning", "text": "Private."}, call("a")), user(result("a", [link, of_mcp]))
    )
    first, second, third = sent(session).messages
    assert first == user(text("Look."), image(), unknown, "[input_audio]")
    assert second == assistant(call("a"))
    assert third == user(result("a", [text("[resource_link] https://example.org/beds.md"), image()]))


@pytest.mark.parametrize(
    ("wrote", "asked", "is_kept"),
    [
        ("claude-sonnet-4-5-20250929", "claude-sonnet-4-5", True),
        ("claude-opus-4-20250514", "claude-opus-4-0", True),
        ("claude-sonnet-4-5-20250929", "eu.anthropic.claude-sonnet-4-5-20250929-v1:0", True),
        ("claude-sonnet-4-5-20250929", "claude-sonnet-4-5@20250929", True),
        ("claude-sonnet-4-5-20250929", "anthropic/claude-sonnet-4.5", True),
        ("claude-sonnet-4-5-20250929", "claude-sonnet-4", False),
        ("glm-5", "claude-sonnet-5-6", False),
        (None, "claude-sonnet-5-6", True),
        ("glm-5", None, True),
    ],
)
def test_thinking_goes_only_to_the_model_that_wrote_it(session, wrote, asked, is_kept):
    session.append("Pick.", assistant(thinking(), "Beans.") | {"model": wrote}, "Why?")
    assert bool(blocks(session.context(model=asked), "thinking")) == is_kept


def test_a_model_s_own_alias_keeps_its_thinking(session):
    session.append("Pick.")
    context = session.context(model="house-model")
    session.append(assistant(thinking(), "Beans.") | {"model": "claude-opus-5"}, "Why?", context=context)
    kept = [
        bool(blocks(session.context(model=m), "thinking")) for m in ("house-model", "claude-opus-5", "other")
    ]
    assert (kept, model_name("Claude-Opus-5")) == ([True, True, False], "claude-opus-5")


def test_what_precedes_a_fallback_is_void(session):
    done = [server_call("srvtoolu_1"), server_result("srvtoolu_1")]
    void, kept = [thinking(""), call("a"), server_call("srvtoolu_2")], [FALLBACK, thinking(), call("b")]
    session.append("Go.", assistant("Well.", *done, *void, *kept), user(result("b")))
    assert sent(session).messages[1:] == [assistant("Well.", *done, *kept), user(result("b"))]


# The API's own summaries


def test_a_signed_summary_opens_the_request_and_what_it_did_not_cover_follows(session):
    session.pin("rule", "Never touch live.")
    session.append(*chat(3), "Sum up.")
    context, signed = session.context(), api_summary(signature="c2ln")
    session.append("Said meanwhile.")
    session.append(assistant(signed) | {"stop_reason": "compaction"}, "Go on.", context=context)
    first, pins, *rest = sent(session).messages
    assert (first, rest) == (assistant(signed), [user("Said meanwhile."), user("Go on.")])
    assert "Never touch live." in dump(pins)


def test_an_unsigned_summary_hides_only_the_log_and_tokens_count_from_it(session):
    history = [*chat(50), user("Go."), assistant(api_summary(), "Done."), user("More.")]
    session.append(*history)
    context = sent(session)
    assert (context.messages, context.repairs, context.tokens < 400) == (history, [], True)
    session.pin("rule", "Never touch live.")
    summary, pins, *rest = sent(session).messages
    assert (summary, rest) == (assistant(api_summary()), [assistant(text("Done.")), user("More.")])
    assert "Never touch live." in dump(pins)


def test_the_reminder_is_not_hidden_behind_a_summary_in_a_tool_loop(session):
    session.remind("Stay on the task.")
    session.append("Go.", assistant(api_summary(), call("a")), user(result("a")))
    said = dump(sent(session))
    assert said.index('"compaction"') < said.index("Stay on the task.")
