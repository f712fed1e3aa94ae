"""Seeded random histories, broken in every way that a log can be."""

import base64
import io
from functools import cache

from PIL import Image

from support.messages import FILLER, call, result, text, thinking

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


class Histories:
    def __init__(self, rng):
        self.rng = rng
        self.ids = ["toolu_0"]
        self.server_ids = ["srvtoolu_0"]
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
            block |= rng.choice([*oddities, {"caller": None}, {"caller": caller}, {"name": ""}, {"id": 7}])
        return block

    def result(self, call_id):
        rng = self.rng
        block = result(call_id, self.words() if rng.random() < 0.7 else [text(self.words()), self.image()])
        if rng.random() < self.mess:
            contents = [
                {"content": c} for c in (None, [], {"a": 1}, 5, ["bare", None], [call("inner")], [thinking()])
            ]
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

    def any_block(self):
        rng = self.rng
        kind = rng.randrange(12)
        if kind == 0:
            self.server_ids.append(rng.choice([self.server_ids[-1], f"srvtoolu_{len(self.server_ids)}"]))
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
        kind = rng.randrange(20)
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
