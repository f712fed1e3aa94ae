"""Each of the checker's rules fires on a history that breaks it, and none on a sound one."""

from dataclasses import replace

import pytest

from chaos import stock
from chaos.check import check
from chaos.history import Call, Recorder, checksum, read_calls
from chaos.model import tally
from chaos.stored import Stored
from memstore import TurnBusy, Unavailable
from support.messages import assistant, user

SETTINGS = {"context_tokens": 100, "compact_at_tokens": 60, "turn_ttl": 50, "enabled": True}
SETTINGS |= {"fail_cooldown": 1, "max_retries": 2, "stock_worker": True}
FULL = "Unavailable: Redis at here is full, so nothing was written"


class History:
    """A sound one, in which each call ends before the next begins, and has a process of its own."""

    def __init__(self):
        self.calls, self.faults, self.stored = {}, [], Stored()
        self.rows = self.stored.rows
        self.write("first", user("a"))
        self.write("batch", user("b"), user("c"))
        self.write("prompt", user("p"), kind="turn", turn="p")
        self.write("reply", assistant("r"), turn="p")
        self.write("other prompt", user("q"), kind="turn", turn="q")
        self.write("other reply", assistant("s"), turn="q")
        self.call("context", "context", {"errors": [], "tokens": 100, "last_seq": 6, "tags": ["q", "s"]})
        self.call("search", "search", [0], seq=0)
        for number, tag in enumerate(("m1", "m2", "m3", "m4"), 1):
            self.call(tag, "send", f"{number}-0", tag=tag, to=["bob"])
        self.call("deliver", "deliver", [["m1", "1-0"], ["m2", "2-0"]], agent="bob")
        for number in (1, 2):
            self.row(user(f"m{number}"), mail={"id": f"{number}-0", "sender": "ann", "to": "bob"})
        self.call("receive", "receive", [["m3", "3-0"]], agent="bob")
        self.call("ack", "ack", None, agent="bob", tags=["m3"])
        self.stored.waiting.append(("bob", "m4", "4-0"))
        self.stored.summaries += [
            {"start": 0, "end": 1, "text": tally("a"), "at": 100, "model": "worker"},
            {"start": 1, "end": 3, "text": tally("abc"), "at": 200, "model": stock.NAME},
        ]

    def call(self, name, kind, value, **args):
        at = len(self.calls)
        self.calls[name] = Call(kind, "s", args, at, at + 0.5, "ok", value, process=name)

    def row(self, message, **more):
        row = {"seq": len(self.rows), "tag": message["content"], "message": message, "live": True}
        self.rows.append(
            row | {"tokens": 5, "at": len(self.calls) - 0.75 if "mail" in more else len(self.calls)} | more
        )

    def write(self, name, *messages, kind="append", **args):
        for message in messages:
            self.row(message)
        written = {message["content"]: checksum(message) for message in messages}
        self.call(name, kind, len(self.rows) - 1, messages=written, **args)

    def change(self, name, **fields):
        self.calls[name] = replace(self.calls[name], **fields)

    def unstored(self, **fields):
        self.write("unstored", user("z"), turn=fields.pop("turn", "q"))
        self.rows.pop()
        self.change("unstored", **fields)

    def read_in_a_split_brain(self, process, last_seq):
        self.call("late", "context", {"errors": [], "tokens": 1, "last_seq": last_seq, "tags": []})
        self.change("late", process=process)
        self.during("split_brain", "late")

    def ask_the_model(self, count, start, seconds):
        for number in range(count):
            self.calls["model", number] = Call("model", "s", began=start + seconds * number / count)

    def during(self, kind, name):
        self.faults.append(replace(self.calls[name], kind=kind))

    def broken(self):
        found = check(list(self.calls.values()), self.faults, {"s": self.stored}, SETTINGS)
        return {violation.partition(":")[0] for violation in found}


def swap_mail(history):
    first, second = history.rows[-2:]
    history.rows[-2:] = second | {"seq": first["seq"]}, first | {"seq": second["seq"]}


BREAKS = [
    ("lost", lambda h: h.unstored()),
    ("doubled", lambda h: h.row(user("a"))),
    ("reordered", lambda h: h.change("batch", began=-2, ended=-1)),
    ("torn", lambda h: h.calls["batch"].args["messages"].update(z=0)),
    ("changed", lambda h: h.rows[0].update(message=assistant("a"))),
    ("moved", lambda h: h.change("first", value=5)),
    ("misnumbered", lambda h: h.rows[-1].update(seq=99)),
    ("unasked", lambda h: h.row(user("z"))),
    ("unasked", lambda h: h.change("first", outcome="fail")),
    ("unasked", lambda h: h.change("m4", outcome="fail")),
    ("overtaken", lambda h: h.write("late", user("z"), after=2)),
    ("interleaved", lambda h: h.write("late", assistant("z"), turn="p")),
    ("retracted", lambda h: h.rows[4].update(live=False)),
    ("retracted", lambda h: (h.call("gave up", "abandon", None, turn="p"), h.rows[3].update(live=False))),
    ("not undone", lambda h: h.call("undo", "rollback", None, turn="q")),
    ("not tiled", lambda h: h.stored.summaries[1].update(start=0)),
    ("not tiled", lambda h: h.stored.summaries[1].update(start=2)),
    ("not tiled", lambda h: h.stored.summaries[1].update(end=99)),
    ("wrong summary", lambda h: h.stored.summaries[1].update(text=tally("abb"))),
    ("behind", lambda h: [h.write(n, user(f"z{n}")) for n in range(30)]),
    ("mail lost", lambda h: h.stored.waiting.clear()),
    ("mail lost", lambda h: h.rows.pop()),
    ("mail lost", lambda h: h.calls.pop("ack")),
    ("mail doubled", lambda h: h.stored.waiting.append(("bob", "m1", "1-0"))),
    ("mail doubled", lambda h: h.stored.waiting.append(("bob", "m3", "3-0"))),
    ("mail doubled", lambda h: h.call("again", "receive", [["m3", "3-0"]], agent="bob")),
    ("mail doubled", lambda h: h.call("again", "send", "5-0", tag="m4", to=["bob"])),
    ("mail reordered", swap_mail),
    ("refused context", lambda h: h.calls["context"].value.update(errors=["messages.0: no"])),
    ("over budget", lambda h: h.calls["context"].value.update(tokens=101)),
    ("stale context", lambda h: h.calls["context"].value.update(last_seq=5)),
    ("went back", lambda h: h.read_in_a_split_brain("other reply", 5)),
    ("went back", lambda h: h.read_in_a_split_brain("other prompt", 4)),
    ("went back", lambda h: h.read_in_a_split_brain("context", 5)),
    ("went back", lambda h: h.read_in_a_split_brain("deliver", 7)),
    ("runaway", lambda h: h.ask_the_model(19, start=150, seconds=4)),
    ("runaway", lambda h: h.ask_the_model(19, start=300, seconds=4)),
    ("idle stock worker", lambda h: h.stored.summaries[1].update(model="worker")),
    ("not found", lambda h: h.change("search", value=[1])),
    ("client error", lambda h: h.unstored(outcome="fail", error=FULL)),
    ("client error", lambda h: h.unstored(outcome="fail", error="TurnLost: before its lease could end")),
    (
        "client error",
        lambda h: (
            h.unstored(outcome="unknown", error="Unavailable: no"),
            h.during("restart_redis", "unstored"),
        ),
    ),
    (
        "client error",
        lambda h: (h.change("context", outcome="fail", error=FULL), h.during("fill_memory", "context")),
    ),
]
SOUND = {
    "as it is": lambda h: None,
    "an unknown write that was stored": lambda h: h.change("first", outcome="unknown"),
    "an unknown write that was not": lambda h: h.unstored(outcome="unknown"),
    "writes at once, in either order": lambda h: h.change("batch", began=-2, ended=0.1),
    "a lease that ran out": lambda h: h.unstored(outcome="fail", error="TurnLost: late", ended=60),
    "a full server": lambda h: (h.unstored(outcome="fail", error=FULL), h.during("fill_memory", "unstored")),
    "a deposed primary that lacks only another's write": lambda h: h.read_in_a_split_brain("reply", 4),
    "a read behind an entry that was lost, and stored again later": lambda h: (
        h.read_in_a_split_brain("context", 5),
        h.rows[6].update(at=99),
    ),
    "a read behind an entry that was undone": lambda h: (
        h.call("undo", "rollback", None, turn="q"),
        [row.update(live=False) for row in h.rows[5:7]],
        h.read_in_a_split_brain("context", 4),
    ),
    "as many model calls as the retries allow": lambda h: h.ask_the_model(18, start=150, seconds=1),
    "a model that fails for long": lambda h: h.ask_the_model(150, start=110, seconds=50),
    "many model calls around a checkpoint": lambda h: h.ask_the_model(30, start=99, seconds=2),
    "a rollback": lambda h: (
        h.call("undo", "rollback", None, turn="q"),
        [row.update(live=False) for row in h.rows[5:7]],
    ),
}


@pytest.mark.parametrize(("rule", "spoil"), BREAKS, ids=[rule for rule, _ in BREAKS])
def test_each_rule_can_fail(rule, spoil):
    history = History()
    spoil(history)
    assert history.broken() == {rule}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_history_passes(name):
    history = History()
    SOUND[name](history)
    assert history.broken() == set()


def test_outcomes_are_read_back_from_a_file_that_was_cut_short(tmp_path):
    recorder = Recorder(path := tmp_path / "history")
    for error in (TurnBusy("held"), Unavailable(FULL), Unavailable("gone")):
        with pytest.raises(type(error)), recorder.call("append"):
            raise error
    for _ in range(2):
        with recorder.call("append") as call:
            call.value = 7
    recorder.close()
    path.write_bytes(path.read_bytes()[:-5])
    found = [(call.outcome, call.value) for call in read_calls([path])]
    assert found == [("fail", None), ("fail", None), ("unknown", None), ("ok", 7), ("unknown", None)]
