"""Uses every feature that stores text, with `MARK` in all of it, and reads all of it back."""

import base64

import anthropic

from memstore import MemStore
from memstore.adapters import Translated
from memstore.testing import StandIn
from memstore_workers import Worker
from support.messages import call, chat, dump, user
from support.waiting import wait_until

MARK = "zanzibar"
MODEL = {"model": "claude-sonnet-5", "max_tokens": 999}
SETTINGS = {"mail_tries": 1, "mail_ttl": 0.05, "embedder": "support.everything:embed"}
VECTOR = b"\xa5\x5a\xc3\x3c\x99\x66\x0f\xf0"


def embed(texts):
    return [[1.0 if byte >> (7 - bit) & 1 else -1.0 for byte in VECTOR for bit in range(8)] for _ in texts]


@anthropic.beta_tool
def refund(reason: str) -> str:
    """Pay back."""
    return f"Paid for {reason}."


def _fail(request):
    raise RuntimeError(f"Cannot summarise {MARK}.")


def use_everything(url, while_live=lambda: None, **settings):
    with MemStore(url, **SETTINGS, **settings) as store, StandIn() as model:
        ada = store.owner("ada")
        ada.pin("taste", f"She likes {MARK}.")
        files = ada.memory_tool()
        files.call({"command": "create", "path": "/memories/a.md", "file_text": f"To {MARK} in May."})
        files.call({"command": "str_replace", "path": "/memories/a.md", "old_str": "May", "new_str": "June"})

        session, peer = (ada.session("all", agent=name, keep_recent=2, max_retries=0) for name in "ab")
        session.append(f"Book {MARK}.", key="first", speaker=f"Ada of {MARK}", meta={"from": MARK})
        session.append(
            *chat(20), Translated(user(f"Native {MARK}."), {"format": "other", "item": {"text": MARK}})
        )
        session.compact(lambda request: f"They spoke of {MARK}.")
        session.append(*chat(20, start=20), f"Undone {MARK}.")
        session.rewind(82)
        session.compact(lambda request: f"They spoke of {MARK} again.")
        session.set_summary(f"They chose {MARK}.")
        session.append(*chat(5, start=40))
        assert session.compact(_fail).outcome == "failed"
        session.pin("rule", f"Say {MARK}.")
        session.remind(f"Mind {MARK}.")
        session.update(title=f"To {MARK}", meta=[MARK])

        session.mailbox.send("b", f"Delivered {MARK}.", key="mail")
        peer.mailbox.deliver()
        session.mailbox.send("b", f"Dead {MARK}.")
        peer.mailbox.receive()
        wait_until(lambda: not peer.mailbox.receive() and peer.mailbox.dead_letters(), "a dead letter")
        session.mailbox.send("c", f"Waiting {MARK}.")
        session.mailbox.broadcast(f"Stop {MARK}.", kind="shutdown")

        asker, options = ada.session("asks"), {"tools": [refund], "needs_approval": ["refund"], **MODEL}
        model.script([call("a", "refund", reason=MARK), call("b", "refund", reason=MARK)])
        asker.run(model.client(), f"Refund {MARK}.", key="turn", **options)
        asker.deny(asker.pending_calls()[0]["id"], f"Not {MARK}.")
        talker = ada.session("talks")
        talker.append({"role": "system", "content": "Be brief."})
        model.script(f"Off to {MARK} " * 200)
        for event in talker.stream(model.client(), f"Where is {MARK}?", live=True, **MODEL):
            if event.kind == "text":
                while_live()
        talker.append(*chat(1100, filler=0))
        talker.context(recall=MARK, recall_from="owner")
        talker.info()
        session.fork(id="fork")
        session.export("all.jsonl")
        store.import_session("all.jsonl", "imported")
        Worker(url, summarizer="extractive", metrics=False, **SETTINGS, **settings).run(burst=True)


def read_everything(url, **settings):
    """What must stay the same, however it is stored."""
    with MemStore(url, **SETTINGS, **settings) as store:
        ada = store.owner("ada")
        found = {
            "pins": ada.pins(),
            "file": ada.memory_tool().call({"command": "view", "path": "/memories/a.md"}),
            "titles": sorted((info.id, info.title, info.meta) for info in ada.sessions()),
            "hits": sorted(
                (hit.session_id, hit.seq) for hit in ada.search(MARK, limit=50) if MARK in hit.text
            ),
            "waiting": store.session("asks").pending_calls(),
            "dead": store.session("all", agent="b").mailbox.dead_letters(),
            "error": store.session("all").status().last_error,
        }
        for id in ("all", "asks", "talks", "fork", "imported"):
            session = store.resume(id, agent="a")
            notes = session.pins(), session.reminder(), session.summaries()
            found[id] = list(session.history(retracted=True)), notes, dump(session.context(tools=[refund]))
        return found


def traces_in(data):
    """Also as a search term, in base64 at any offset, or as its vector."""
    encoded = (base64.b64encode(b"x" * shift + MARK.encode())[4:-4] for shift in range(3))
    return [trace for trace in (MARK.encode(), VECTOR, *(e for e in encoded if len(e) > 6)) if trace in data]
