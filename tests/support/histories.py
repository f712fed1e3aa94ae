"""Seeded random histories, broken in every way that a log can be."""

import base64
import io
from functools import cache

from PIL import Image

from support.messages import FILLER, assistant, call, result, text, thinking, user

MARKER = {"type": "ephemeral"}


@cache
def image_data(width=8, height=8, kind="PNG"):
    file = io.BytesIO()
    Image.new("RGB", (width, height)).save(file, kind)
    return base64.b64encode(file.getvalue()).decode()


def image(width=8, height=8, kind="PNG", media_type="image/png"):
    source = {"type": "base64", "media_type": media_type, "data": image_data(width, height, kind)}
    return {"type": "image", "source": source}


def server_call(call_id):
    return {"type": "server_tool_use", "id": call_id, "name": "web_search", "input": {"query": "tides"}}


def server_result(call_id):
    found = {
        "type": "web_search_result",
        "url": "https://example.org",
        "title": "Tides",
        "encrypted_content": "ZW5j",
    }
    return {"type": "web_search_tool_result", "tool_use_id": call_id, "content": [found]}


@cache
def pdf_bytes(pages=1, **options):
    file, sheet = io.BytesIO(), Image.new("1", (4, 4))
    sheet.save(file, "PDF", save_all=True, append_images=[sheet] * (pages - 1), **options)
    return file.getvalue()


def file(data, media_type="application/pdf", **fields):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": "document", "source": source, **fields}


def locked_pdf():
    return pdf_bytes().replace(b"/Root", b"/Encrypt 9 0 R /Root")


def notes(words, cited=True):
    source = {"type": "text", "media_type": "text/plain", "data": words}
    return {"type": "document", "source": source, "citations": {"enabled": cited}}


def passage(words, cited=True):
    about = {"source": "manual", "title": "Manual", "citations": {"enabled": cited}}
    return {"type": "search_result", "content": [text(words)], **about}


def quoting(words, index=0):
    span = {"start_char_index": 0, "end_char_index": len(words), "document_title": None}
    return {"type": "char_location", "cited_text": words, "document_index": index, **span}


def quoting_a_passage(words, index=0):
    span = {"start_block_index": 0, "end_block_index": 1, "source": "manual", "title": "Manual"}
    return {"type": "search_result_location", "cited_text": words, "search_result_index": index, **span}


def quoting_a_page(index=0, title=None):
    span = {"start_page_number": 1, "end_page_number": 2, "document_title": title}
    return {"type": "page_location", "cited_text": "Blank.", "document_index": index, **span}


WEB_CITATION = {
    "type": "web_search_result_location",
    "url": "https://example.org",
    "title": "Tides",
    "cited_text": "High at noon.",
    "encrypted_index": "aWR4",
}
FALLBACK = {"type": "fallback", "from": {"model": "claude-first"}, "to": {"model": "claude-second"}}


def reference(name):
    return {"type": "tool_reference", "tool_name": name}


def tool_change(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


def api_summary(words="They talked.", **fields):
    return {"type": "compaction", "content": words, **fields}


def code_calling(run_id, *call_ids):
    """A reply's blocks in which the server's code calls the client's tools."""
    caller = {"type": "code_execution_20260120", "tool_id": run_id}
    run = {"type": "server_tool_use", "id": run_id, "name": "code_execution", "input": {"code": "look()"}}
    return [run, *(call(call_id) | {"caller": caller} for call_id in call_ids)]


def code_result(run_id):
    outcome = {"type": "code_execution_result", "stdout": "7", "stderr": "", "return_code": 0, "content": []}
    return {"type": "code_execution_tool_result", "tool_use_id": run_id, "content": outcome}


class Histories:
    def __init__(self, rng):
        self.rng = rng
        self.ids = ["toolu_0"]
        self.server_ids = ["srvtoolu_0"]
        self.quotable = ["Nothing yet."]
        self.mess = rng.choice([0.02, 0.2, 0.6])

    def words(self):
        rng = self.rng
        if rng.random() < self.mess / 3:
            return rng.choice(["", " ", "\n\n", "ends in a space ", "漢字とかな " * 40, "half \ud83c"])
        return f"w{rng.randrange(10**6)} " + FILLER * rng.choice(
            [0, 0, 0, 1, 1, 2, 6, 6, 30, 30, 400][: rng.choice([7, 7, 11])]
        )

    def call(self):
        rng = self.rng
        odd = rng.random() < self.mess
        self.ids.append(rng.choice([*self.ids[-3:], "a.b:c", ""]) if odd else f"toolu_{len(self.ids)}")
        block = call(self.ids[-1], what=self.words())
        if rng.random() < self.mess:
            caller = {"type": "code_execution_20260120", "tool_id": self.server_ids[-1]}
            oddities = [
                {"input": None},
                {"input": '{"a": '},
                {"input": '{"a": 1}'},
                {"input": [1]},
                {"text": "x"},
            ]
            block |= rng.choice(
                [
                    *oddities,
                    {"caller": None},
                    {"caller": caller},
                    {"name": ""},
                    {"id": 7},
                    {"name": "n" * 300},
                    {"toolset_name": "computer"},
                ]
            )
        return block

    def result(self, call_id):
        rng = self.rng
        block = result(call_id, self.words() if rng.random() < 0.7 else [text(self.words()), self.image()])
        if rng.random() < self.mess:
            contents = [
                {"content": c} for c in (None, [], {"a": 1}, 5, ["bare", None], [call("inner")], [thinking()])
            ]
            contents += [{"content": [self.source(), self.source()]}, {"toolset_name": "browser"}]
            contents += [{"content": [reference(rng.choice(["look", "later", "gone"]))]}]
            contents += [{"content": [{"type": "browser_state", "tabs": []}, self.foreign()]}]
            statuses = [{"status": s} for s in ("running", "running", "completed", "failed", "odd")]
            block |= rng.choice([*contents, *statuses, {"cache_control": MARKER}])
            block |= rng.choice([{}, {}, {"is_error": True}, {"is_error": None}, {"is_error": "yes"}])
        return block

    def image(self):
        if self.rng.random() > self.mess:
            return image()
        torn = {"type": "image", "source": image()["source"] | {"data": image_data()[:60]}}
        wrong = [
            image(kind="JPEG"),
            image(kind="BMP", media_type="image/bmp"),
            image(2400, 2),
            image(8100, 1),
        ]
        return self.rng.choice([*wrong, torn, {"type": "image", "source": {}}, {"type": "image"}])

    def source(self):
        rng, words = self.rng, self.words()
        self.quotable.append(words[:30])
        if rng.random() > self.mess:
            return rng.choice([notes, passage])(words)
        inner = {
            "type": "content",
            "content": [text(words, cache_control=MARKER), self.image(), call("inner")],
        }
        sources = [
            {},
            inner,
            {"type": "url"},
            {"type": "file", "file_id": "file_1"},
            {"type": "text", "data": words},
        ]
        files = [
            file(data) for data in (pdf_bytes(), pdf_bytes()[:200], locked_pdf(), b"", b"<html>", b"\xff\0")
        ]
        files += [file(b"a,b", "text/csv"), file(pdf_bytes(), "text/plain")]
        others = [notes(words, cited=False), passage(words, cited=False)]
        return rng.choice([*files, *others, *({"type": "document", "source": source} for source in sources)])

    def citing(self):
        rng = self.rng
        words, index = rng.choice(self.quotable[-3:]), rng.randrange(3)
        citations = [
            quoting(words, index),
            quoting_a_passage(words, index),
            quoting_a_page(index),
            WEB_CITATION,
        ]
        citations += [{"type": "url_citation"}, {"type": "char_location"}, None] * (rng.random() < self.mess)
        return text("So it says.", citations=rng.sample(citations, 2))

    def foreign(self):
        return self.rng.choice(
            [
                {"type": "reasoning", "summary": []},
                {"type": "output_text", "text": self.words()},
                {"type": "image_url", "image_url": {"url": "data:image/png;base64," + image_data()}},
                {"type": "image", "data": image_data(), "mimeType": "image/png"},
                {"type": "resource_link", "uri": "https://example.org/a"},
            ]
        )

    def newer_kind(self):
        """Messages with sources, code, tool changes, fallbacks or the API's summaries, mostly well formed."""
        rng, number = self.rng, len(self.ids)
        self.ids.append(f"toolu_{number}")
        run, last = f"srvtoolu_run{number}", self.ids[-1]
        change = tool_change(rng.choice(["addition", "removal"]), rng.choice(["look", "later", "gone"]))
        summary = api_summary(**rng.choice([{}, {"signature": "c2ln"}]))
        search = [server_call(f"srvtoolu_web{number}"), server_result(f"srvtoolu_web{number}")]
        return rng.choice(
            [
                lambda: [user(self.source(), self.words()), assistant(self.citing())],
                lambda: [user("Search."), assistant(*search, self.citing())],
                lambda: [
                    assistant(*code_calling(run, last)),
                    user(self.result(last)),
                    assistant(code_result(run)),
                ][: rng.choice([2, 3, 3])],
                lambda: [user("Go."), {"role": "system", "content": [change]}][rng.randrange(2) :],
                lambda: [assistant(thinking(), call("void"), FALLBACK, call(last)), user(self.result(last))],
                lambda: [assistant(summary, "On we go.")],
            ]
        )()

    def any_block(self):
        rng = self.rng
        kind = rng.randrange(20)
        if kind == 0:
            self.server_ids.append(
                rng.choice([self.server_ids[-1], "call-1", f"srvtoolu_{len(self.server_ids)}"])
            )
            return server_call(self.server_ids[-1])
        makers = [
            lambda: server_result(rng.choice(self.server_ids[-2:])),
            self.call,
            lambda: self.result(rng.choice(self.ids[-6:])),
            self.image,
            lambda: thinking(rng.choice(["c2ln", "c2ln", "", None])),
            lambda: {"type": "redacted_thinking", "data": rng.choice(["ZGF0YQ==", ""])},
            lambda: text(self.words(), cache_control=MARKER),
            lambda: text(rng.choice([None, 5, "x"]), citations=None, parsed_output=None),
            lambda: {"type": "from_the_future", "payload": self.words()},
            lambda: {
                "type": "document",
                "source": {"type": "text", "media_type": "text/plain", "data": self.words()},
            },
            lambda: text(self.words()),
            self.source,
            self.citing,
            self.foreign,
            lambda: FALLBACK,
            lambda: api_summary(rng.choice([None, "", "So far."]), signature=rng.choice([None, "c2ln"])),
            lambda: tool_change(rng.choice(["addition", "removal"]), rng.choice(["look", "gone"])),
            lambda: reference("look"),
            lambda: text("Marked.", cache_control=rng.choice([{}, {"type": "odd"}, MARKER | {"ttl": "1h"}])),
        ]
        return makers[kind - 1]()

    def messages(self):
        """The next few messages."""
        rng = self.rng
        if rng.random() < self.mess:
            role = rng.choice(["user", "user", "assistant", "assistant", "assistant", "system"])
            blocks = [self.any_block() for _ in range(rng.randrange(4))]
            extra = {"id": "msg_1"} if rng.random() < 0.1 else {}
            return [{"role": role, "content": self.words() if rng.random() < 0.3 else blocks, **extra}]
        kind = rng.randrange(26)
        if kind >= 20:
            return self.newer_kind()
        if kind < 8:
            return [{"role": "user", "content": self.words()}, {"role": "assistant", "content": self.words()}]
        if kind < 10:
            return [{"role": "user", "content": self.words()}]
        if kind == 10:
            return [{"role": "user", "content": [self.image() for _ in range(rng.choice([1, 15, 70]))]}]
        calls = [self.call() for _ in range(rng.choice([1, 1, 1, 1, 2, 3, 3, 25][: rng.choice([7, 7, 8])]))]
        results = [self.result(block["id"]) for block in calls if rng.random() > self.mess / 2]
        answers = [[block] for block in results] if rng.random() < 0.3 else [results]
        reply = {"role": "assistant", "content": [thinking()] * rng.randrange(2) + calls}
        return [reply, *({"role": "user", "content": blocks} for blocks in answers)]
