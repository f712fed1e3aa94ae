"""Check memstore's contexts against the real Messages API: `make live`.

Each check stores a history that the API would refuse as it is, and sends the context that memstore
builds from it. Two more check the prompt cache and a summary. The sessions are kept in memory.

This costs money. The checks are rehearsed against the stand-in first, to state the cost, and nothing
is sent until you agree. The exit status is 0 if all pass, 1 if any fails, and 2 if they were not all run.
"""

import argparse
import base64
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import anthropic
from anthropic.types.beta import BetaMessage

from memstore import InvalidMessage, MemStoreError, Session
from memstore.summarizers import AnthropicSummarizer
from memstore.testing import StandIn, fake_store
from memstore.testing._usage import request_tokens

Json = dict[str, Any]

MODEL = "claude-sonnet-5-6"
PRICES = (2.0, 10.0)  # Its dollars for a million tokens in, and out.
WRITE_PRICE = 1.25
# The stand-in counts fewer tokens than Claude, and none for the API's own instructions about tools.
TOKENIZER_MARGIN, HIDDEN_TOKENS = 2, 2000
SHORT_REPLY, LONG_REPLY = 64, 2000
LEAST_CACHED_SHARE = 0.8

MARKER = {"type": "ephemeral"}
QUESTION = "Answer in one word: are we done?"


class Failed(Exception):
    """The API accepted a check's requests, but did not do what memstore relies on."""


@dataclass
class Trial:
    """One check's session, and its way to the model."""

    session: Session
    client: anthropic.Anthropic
    model: str

    def ask(self, *history: Any, system: Any = None, tools: Any = None, **options: Any) -> BetaMessage:
        """Append the history, send the context, and append the reply."""
        self.session.append(*history)
        cache = "cache_control" not in options
        context = self.session.context(system=system, tools=tools, model=self.model, cache=cache)
        reply: BetaMessage = self.client.beta.messages.create(
            model=self.model, **{"max_tokens": SHORT_REPLY, **options}, **context
        )
        if reply.content:
            self.session.append(reply)
        return reply

    def summarise_locally(self) -> None:
        if not self.session.compact(lambda request: "The user listed parcels."):
            raise Failed("the history was not summarised")


Check = Callable[[Trial], object]
CHECKS: dict[str, Check] = {}


def check(function: Check) -> Check:
    CHECKS[function.__name__] = function
    return function


# Writing histories


def text(words: str, **fields: Any) -> Json:
    return {"type": "text", "text": words, **fields}


def message(role: str, *content: str | Json) -> Json:
    return {"role": role, "content": [text(part) if isinstance(part, str) else part for part in content]}


def user(*content: str | Json) -> Json:
    return message("user", *content)


def assistant(*content: str | Json) -> Json:
    return message("assistant", *content)


def tool(name: str) -> Json:
    return {"name": name, "input_schema": {"type": "object", "properties": {}}}


def call(id: str = "toolu_a", **fields: Any) -> Json:
    return {"type": "tool_use", "id": id, "name": "track", "input": {}, **fields}


def result(content: str | list[Json], id: str = "toolu_a") -> Json:
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def tracked(content: str | list[Json], **call_fields: Any) -> list[Json]:
    return [user("Track the parcel."), assistant(call(**call_fields)), user(result(content))]


def server_round(id: str, name: str, content: Any) -> list[Json]:
    return [
        {"type": "server_tool_use", "id": id, "name": name, "input": {}},
        {"type": f"{name}_tool_result", "tool_use_id": id, "content": content},
    ]


def file(data: bytes, media_type: str = "application/pdf", kind: str = "document") -> Json:
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": kind, "source": source}


def pdf(pages: int = 1, trailer: str = "") -> bytes:
    kids = "".join(f"{3 + page} 0 R " for page in range(pages))
    bodies = ["/Type/Catalog/Pages 2 0 R", f"/Type/Pages/Count {pages}/Kids[{kids}]"]
    bodies += ["/Type/Page/Parent 2 0 R/MediaBox[0 0 72 72]/Resources<<>>"] * pages
    data, rows = "%PDF-1.7\n", ["0000000000 65535 f \n"]
    for number, body in enumerate(bodies, 1):
        rows.append(f"{len(data):010} 00000 n \n")
        data += f"{number} 0 obj\n<<{body}>>\nendobj\n"
    index = f"xref\n0 {len(rows)}\n{''.join(rows)}trailer\n<</Size {len(rows)}/Root 1 0 R{trailer}>>\n"
    return f"{data}{index}startxref\n{len(data)}\n%%EOF\n".encode()


def note(words: str, *, cited: bool = True) -> Json:
    source = {"type": "text", "media_type": "text/plain", "data": words}
    return {"type": "document", "source": source, "citations": {"enabled": cited}}


def passage(words: str, *, cited: bool = True) -> Json:
    about = {"source": "depot", "title": "Depot", "citations": {"enabled": cited}}
    return {"type": "search_result", "content": [text(words)], **about}


def parcels(count: int) -> Iterator[Json]:
    for number in range(4400, 4400 + count):
        yield user(f"Parcel {number} has left the depot in Lyon. Could you put that on today's list for me?")
        yield assistant(f"Yes. Parcel {number} is now on today's list, as having left the depot in Lyon.")


def ask_after_a_file(trial: Trial, block: Json) -> None:
    trial.ask(user(block, "Keep this."), assistant("Kept."), QUESTION)


def ask_after_a_summary(trial: Trial, source: list[Json], citation: Json) -> None:
    """The source of a citation is summarised, and the citation is not."""
    cites = assistant(text("On Friday.", citations=[{"cited_text": "Friday", **citation}]))
    trial.session.append(*parcels(1), *source, *parcels(8), "When was it due?", cites)
    trial.summarise_locally()
    trial.ask(QUESTION)


# Documents and citations


@check
def sound_pdf(trial: Trial) -> None:
    ask_after_a_file(trial, file(pdf()))


@check
def web_page_as_pdf(trial: Trial) -> None:
    trial.ask(*tracked([file(b"<html>Session expired.</html>")]), tools=[tool("track")])


@check
def locked_pdf(trial: Trial) -> None:
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -1/O<{'01' * 32}>/U<{'02' * 32}>>>/ID[<03><03>]"
    ask_after_a_file(trial, file(pdf(trailer=lock)))


@check
def too_many_pages(trial: Trial) -> None:
    trial.session.configure(context_tokens=10_000_000)  # So that it is not cut for its size.
    ask_after_a_file(trial, file(pdf(601)))


@check
def csv_as_document(trial: Trial) -> None:
    ask_after_a_file(trial, file(b"parcel,kg\n4400,2\n", "text/csv"))


@check
def document_without_source(trial: Trial) -> None:
    ask_after_a_file(trial, {"type": "document", "source": {}})


@check
def damaged_image(trial: Trial) -> None:
    ask_after_a_file(trial, file(b"No pixels here.", "image/png", "image"))


@check
def citations_on_and_off(trial: Trial) -> None:
    first, second = (
        [note("Due Friday.", cited=on), passage("Due Friday.", cited=on)] for on in (True, False)
    )
    trial.ask(user(*first, "Keep these."), assistant("Kept."), user(*second, QUESTION))


@check
def citation_of_a_lost_document(trial: Trial) -> None:
    place = {"document_index": 0, "document_title": None, "start_char_index": 0, "end_char_index": 6}
    source = [user(note("Friday"), "Keep this."), assistant("Kept.")]
    ask_after_a_summary(trial, source, {"type": "char_location", **place})


@check
def citation_of_a_lost_passage(trial: Trial) -> None:
    place = {"search_result_index": 0, "source": "depot", "title": "Depot"}
    blocks = {"start_block_index": 0, "end_block_index": 1}
    source = [user(passage("Friday"), "Keep this."), assistant("Kept.")]
    ask_after_a_summary(trial, source, {"type": "search_result_location", **place, **blocks})


@check
def citation_of_a_lost_web_search(trial: Trial) -> None:
    page = {"url": "https://example.org/due", "title": "Due"}
    found = [{"type": "web_search_result", "encrypted_content": "bWFkZSB1cA==", **page}]
    source = [user("Search for it."), assistant(*server_round("srvtoolu_a", "web_search", found), "Found.")]
    ask_after_a_summary(
        trial, source, {"type": "web_search_result_location", "encrypted_index": "MA==", **page}
    )


# Tools


@check
def broken_tool_rounds(trial: Trial) -> None:
    history = [
        *tracked("In Lyon."),
        assistant(call(), call("call.2")),
        user("Well?", result("Late.", "toolu_b")),
    ]
    trial.ask(*history, tools=[tool("track")])


@check
def long_tool_name(trial: Trial) -> None:
    trial.ask(*tracked("No such tool.", name="track_" * 40), tools=[tool("track")])


@check
def foreign_server_call_id(trial: Trial) -> None:
    failure = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    trial.ask("Search for it.", assistant(*server_round("ws-1", "web_search", failure), "No luck."), QUESTION)


@check
def reference_to_a_lost_tool(trial: Trial) -> None:
    trial.ask(*tracked([{"type": "tool_reference", "tool_name": "reroute"}]), tools=[tool("track")])


@check
def unanswered_toolset_call(trial: Trial) -> None:
    shot = assistant(call(name="screenshot", toolset_name="computer"))
    trial.ask("Look at the screen.", shot, QUESTION, tools=[{"type": "computer_toolset_20260801"}])


@check
def passages_mixed_with_text(trial: Trial) -> None:
    trial.ask(*tracked([text("One match."), passage("Due Friday.")]), tools=[tool("track")])


@check
def document_for_running_code(trial: Trial) -> None:
    version = "code_execution_20260120"
    output = {"type": "code_execution_result", "stdout": "1", "stderr": "", "return_code": 0, "content": []}
    start, end = server_round("srvtoolu_a", "code_execution", output)
    trial.ask(
        "Count the parcels.",
        assistant(start, call(caller={"type": version, "tool_id": "srvtoolu_a"})),
        user(result([note("4400", cited=False)])),
        assistant(end, "One."),
        QUESTION,
        tools=[{"type": version, "name": "code_execution"}, tool("track") | {"allowed_callers": [version]}],
    )


@check
def tool_changes(trial: Trial) -> None:
    trial.session.configure(system_messages=True)
    removals = [
        message("system", {"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}})
        for name in ("track", "long_gone")
    ]
    trial.ask(
        QUESTION,
        *removals,
        message("system", "Be brief."),
        tools=[tool("track"), tool("weigh")],
        betas=["mid-conversation-tool-changes-2026-07-01"],
    )


# Markers


@check
def misplaced_markers(trial: Trial) -> None:
    markers = [MARKER, {"type": "forever"}, MARKER | {"ttl": "1h"}, {}, MARKER | {"ttl": "1d"}]
    trial.ask(user(*(text("A parcel.", cache_control=marker) for marker in markers), QUESTION))


@check
def slot_for_the_top_level_marker(trial: Trial) -> None:
    trial.session.append(user(*[text("A parcel.", cache_control=MARKER)] * 5), assistant("Listed."))
    trial.session.run(trial.client, QUESTION, model=trial.model, max_tokens=SHORT_REPLY, cache_control=MARKER)


# Other providers and models


@check
def foreign_blocks(trial: Trial) -> None:
    trial.ask(
        user({"type": "input_text", "text": "Track the parcel."}),
        assistant({"type": "reasoning", "id": "rs_a", "summary": []}, call()),
        user(result([{"type": "resource_link", "uri": "https://example.org/4400", "name": "4400"}])),
        tools=[tool("track")],
    )


@check
def foreign_thinking(trial: Trial) -> None:
    reply = assistant({"type": "thinking", "thinking": "It left.", "signature": "bWFkZSB1cA=="}, "In Lyon.")
    about = {"type": "message", "id": "msg_a", "model": "another-providers-model", "stop_reason": "end_turn"}
    trial.ask("Where is it?", reply | about | {"usage": {"input_tokens": 9, "output_tokens": 9}}, QUESTION)


@check
def thinking_after_a_summary(trial: Trial) -> None:
    options: Json = {"thinking": {"type": "adaptive"}, "max_tokens": LONG_REPLY}
    trial.ask(*parcels(8), "Think it through: which of these parcel numbers are prime?", **options)
    trial.ask("And which is the largest?", **options)
    trial.summarise_locally()
    trial.ask(QUESTION, **options)


@check
def fallback_reply(trial: Trial) -> None:
    thinking = {"type": "thinking", "thinking": "Track it.", "signature": "bWFkZSB1cA=="}
    fallback = {"type": "fallback", "from": {"model": "claude-fable-5"}, "to": {"model": trial.model}}
    trial.ask(
        "Track the parcel.",
        assistant(thinking, call("toolu_void"), fallback, call()),
        user(result("In Lyon.")),
        tools=[tool("track")],
        betas=["server-side-fallback-2026-07-01"],
    )


# Compaction, and the cache


@check
def compaction_on_demand(trial: Trial) -> None:
    betas = ["compact-2026-09-04"]
    trial.session.pin("depot", "The depot closes at six.")
    reply = trial.ask(
        *parcels(3), "Thanks.", compaction={"type": "summarize"}, betas=betas, max_tokens=LONG_REPLY
    )
    if reply.stop_reason != "compaction":
        raise Failed(f"the API stopped with {reply.stop_reason}, and wrote no summary")
    trial.ask(QUESTION, betas=betas)


@check
def compaction_by_threshold(trial: Trial) -> None:
    trial.session.pin("depot", "The depot closes at six.")
    trial.ask(
        "List the parcels.",
        assistant({"type": "compaction", "content": "The user listed parcels."}, "Listed."),
        QUESTION,
        context_management={"edits": [{"type": "compact_20260112"}]},
        betas=["compact-2026-01-12"],
    )


@check
def caching(trial: Trial) -> str:
    """The history is new to the cache, and longer than any model's minimum."""
    system = f"You keep list {uuid.uuid4()}."
    trial.session.remind("Be brief.")
    trial.ask(*parcels(120), QUESTION, system=system)
    usage = trial.ask(QUESTION, system=system).usage
    read = usage.cache_read_input_tokens or 0
    share = read / (read + (usage.cache_creation_input_tokens or 0) + usage.input_tokens)
    outcome = f"the second turn read {share:.0%} of its input from the cache"
    if share < LEAST_CACHED_SHARE:
        raise Failed(outcome)
    return outcome


@check
def summary(trial: Trial) -> str:
    trial.session.configure(max_summary_tokens=1000)
    trial.session.append(*parcels(40))
    done = trial.session.compact(AnthropicSummarizer(trial.model, client=trial.client))
    if not done:
        raise Failed(done.reason)
    trial.ask(QUESTION)
    return f"{done.tokens_before:,} tokens became {done.tokens_after:,}"


# Running them


def outcomes(names: list[str], client: anthropic.Anthropic, model: str) -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and a remark. An API error other than a 400 ends the run."""
    with fake_store() as store:
        for name in names:
            try:
                remark = CHECKS[name](Trial(store.session(name), client, model))
            except InvalidMessage as error:
                yield name, True, f"never stored: {error}"
            except (anthropic.BadRequestError, MemStoreError, Failed) as error:
                yield name, False, " ".join(str(error).split())
            else:
                yield name, True, str(remark or "")


def rehearsed_reply(request: Json) -> str | list[Json]:
    thinking = {"type": "thinking", "thinking": "Let me see."}
    return [thinking, text("Yes.")] if "thinking" in request else "Yes."


def cost_statement(names: list[str], model: str, prices: tuple[float, float]) -> str:
    with StandIn(rehearsed_reply, system_messages=True) as api:
        list(outcomes(names, api.client(), model))
    tokens_in = sum(TOKENIZER_MARGIN * request_tokens(request) + HIDDEN_TOKENS for request in api.requests)
    tokens_out = sum(request["max_tokens"] for request in api.requests)
    dollars = (tokens_in * WRITE_PRICE * prices[0] + tokens_out * prices[1]) / 1e6
    return (
        f"This sends {len(api.requests)} requests to {model}, with an estimated {tokens_in:,} tokens in "
        f"and at most {tokens_out:,} out.\nAt ${prices[0]:g} and ${prices[1]:g} a million, "
        f"that should cost less than ${dollars + 0.005:.2f}."
    )


def connect() -> anthropic.Anthropic | None:
    try:
        client = anthropic.Anthropic()
    except anthropic.CredentialsError:
        return None
    return client if client.api_key or client.auth_token or client.credentials else None


def agreed(host: str) -> bool:
    try:
        return input(f"Send them to {host}? [y/N] ").strip().lower() in ("y", "yes")
    except (EOFError, KeyboardInterrupt):
        return False


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"by default all: {', '.join(CHECKS)}")
    parser.add_argument("--yes", action="store_true", help="spend without asking")
    parser.add_argument("--model", default=MODEL, help=f"by default {MODEL}")
    parser.add_argument(
        "--prices", nargs=2, type=float, metavar=("IN", "OUT"), help="dollars for a million tokens"
    )
    arguments = parser.parse_args(argv)
    if unknown := [name for name in arguments.checks if name not in CHECKS]:
        parser.error(f"there is no check named {unknown[0]}; --help lists them")
    if arguments.model != MODEL and not arguments.prices:
        parser.error(f"give --prices too, so that the cost of {arguments.model} can be stated")
    return arguments


def main(argv: list[str] | None = None) -> int:
    arguments = parse(argv)
    names = list(dict.fromkeys(arguments.checks or CHECKS))
    print(cost_statement(names, arguments.model, arguments.prices or PRICES), flush=True)
    if (client := connect()) is None:
        print("Nothing was sent, as there are no usable credentials: set ANTHROPIC_API_KEY.", file=sys.stderr)
        return 2
    with client:
        if not (arguments.yes or agreed(client.base_url.host)):
            print("Nothing was sent.")
            return 2
        failures = 0
        try:
            for name, passed, remark in outcomes(names, client, arguments.model):
                print(f"{'ok' if passed else 'FAILED':6} {name}{remark and ': '}{remark}", flush=True)
                failures += not passed
        except anthropic.APIError as error:
            print(f"Stopped early: {error}", file=sys.stderr)
            return 2
    print(f"{len(names) - failures} of {len(names)} checks passed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
