"""Each rule for live turns fires on a history that breaks it, and none on a sound one."""

import pytest

from chaos.check import check
from chaos.history import Call
from chaos.stored import Stored
from memstore._context.repair.tool_calls import UNKNOWN_OUTCOME
from support.messages import assistant, call, result, text, user

SESSION = "s101"
SETTINGS = {"context_tokens": 100, "turn_ttl": 50, "enabled": False}
SETTINGS |= {"fail_cooldown": 1, "max_retries": 2, "stock_worker": False}
PAID, REFUSED, WAITING = "o1p0", "o1p1", "o1p2"


class History:
    """A sound one. Of three held calls one is paid, one refused and one waits. Then two streams end early."""

    def __init__(self):
        self.calls, self.faults, self.notes = {}, [], {"start": {"kind": "resumed", "at": 0}}
        self.stored = Stored(held={WAITING: "waiting"}, usage={"m": {"requests": 2}})
        self.totals, self.rows = {"m": {"requests": 2}}, self.stored.rows
        self.row(user("Refund."), tag="first")
        refunds = [call(order, "refund", order=order) for order in (PAID, REFUSED, WAITING)]
        self.row(assistant(text("a Wait."), *refunds))
        self.stream("a", "first", "a Wait.", "pending")
        self.call("request", "request", None, tokens=100)
        self.note("pending", "pending", orders=[WAITING])
        self.call("approve", "approve", True, order=PAID)
        self.call("deny", "deny", True, order=REFUSED)
        self.call("refund", "refund", None, order=PAID)
        self.row(user(result(PAID, f"Paid {PAID}.")))
        self.row(user(result(REFUSED, f"Refused {REFUSED}.")))
        self.row(user("And?"), tag="second")
        self.note("word", "text", text="b One")
        self.note("last word", "text", text=" two")
        self.row(assistant(text("b One two")), was_live=True)
        self.stream("b", "second", "b One two", None)
        self.row(user("Well?"), tag="third", live=False)
        self.stream("c", "third", "", "failed")
        self.note("undo", "retracted", start=6, end=7)

    def call(self, label, kind, value, **args):
        at = len(self.calls)
        self.calls[label] = Call(kind, SESSION, args, at, at + 0.5, "ok", value)

    def stream(self, name, tag, given, stop_reason):
        value = {"text": given, "events": 1, "stop_reason": stop_reason}
        self.call(name, "stream", value, name=name, tag=tag)

    def note(self, label, kind, **fields):
        self.notes[label] = {"kind": kind, "at": len(self.notes), **fields}

    def row(self, message, **more):
        seq = len(self.rows)
        row = {"seq": seq, "message": message, "tag": None, "live": True, "was_live": False}
        self.rows.append(row | {"at": len(self.notes), "mark": seq} | more)
        self.note(seq, "entry", seq=seq, mark=seq)

    def change(self, name, **fields):
        vars(self.calls[name]).update(fields)

    def fault(self, kind):
        self.faults.append(Call(kind, began=0, ended=99))

    def refused(self, kind, order, error):
        self.call("refused", kind, None, order=order)
        self.change("refused", outcome="fail", error=error)

    def reset(self, position=7):
        self.note("reset", "reset", position=position, undone=1)

    def see_a_lost_entry(self):
        self.note("lost", "entry", seq=7, mark="lost")
        self.row(user("In its place."))
        del self.notes[7]

    def say(self, seq, words):
        self.rows[seq]["message"] = user(result("id", words))

    def broken(self):
        self.stored.watched = {"one": list(self.notes.values())}
        found = check(list(self.calls.values()), self.faults, {SESSION: self.stored}, SETTINGS, self.totals)
        return {violation.partition(":")[0] for violation in found}


BREAKS = [
    ("prompt lost", lambda h: h.rows[4].update(tag=None)),
    ("prompt lost", lambda h: h.calls["c"].value.update(stop_reason=None)),
    ("doubled", lambda h: h.row(user("And?"), tag="second")),
    ("other text", lambda h: h.calls["b"].value.update(text="b One")),
    ("other text", lambda h: h.calls["b"].value.update(text="b One two three")),
    ("other text", lambda h: (h.calls["b"].value.update(text="b One"), h.fault("fill_memory"))),
    ("other text", lambda h: h.stream("d", None, "a Nobody said this.", "end_turn")),
    ("over budget", lambda h: h.calls["request"].args.update(tokens=101)),
    ("ran twice", lambda h: h.call("again", "refund", None, order=PAID)),
    ("ran unapproved", lambda h: h.call("early", "refund", None, order=WAITING)),
    ("ran unapproved", lambda h: h.change("approve", outcome="fail")),
    ("ran unapproved", lambda h: h.change("refund", began=-1)),
    ("decided twice", lambda h: h.call("again", "approve", True, order=PAID)),
    (
        "decided twice",
        lambda h: (h.call("late", "approve", False, order=REFUSED), h.say(3, "Nothing.")),
    ),
    ("wrong outcome", lambda h: h.row(user(f"Paid {PAID}."))),
    ("wrong outcome", lambda h: h.calls.pop("refund") and h.calls.pop("approve")),
    ("wrong outcome", lambda h: h.say(2, f"Refused {PAID}.")),
    ("decision lost", lambda h: h.call("lost", "deny", True, order=WAITING)),
    ("decision lost", lambda h: h.say(3, "Nothing.")),
    ("decision lost", lambda h: (h.calls.pop("refund"), h.say(2, "Nothing."))),
    ("client error", lambda h: h.refused("deny", WAITING, "Conflict: with nothing")),
    ("client error", lambda h: h.refused("deny", WAITING, "InvalidArgument: no such call")),
    ("client error", lambda h: h.change("b", outcome="fail", error="TurnLost: before its lease could end")),
    ("usage", lambda h: h.totals["m"].update(requests=3)),
    ("usage", lambda h: h.totals.clear()),
    ("watched out of order", lambda h: h.notes.pop(2)),
    ("watched out of order", lambda h: h.note("again", "entry", seq=6, mark=6)),
    ("watched out of order", lambda h: (h.row(user("Late.")), h.notes.pop(7))),
    ("watched a phantom", lambda h: (h.see_a_lost_entry(), h.reset(8))),
    ("no reset", lambda h: (h.see_a_lost_entry(), h.fault("fail_over"))),
    ("needless reset", lambda h: (h.note("back", "resumed"), h.reset(), h.fault("fail_over"))),
    ("needless reset", lambda h: (h.notes.pop("undo"), h.reset())),
    ("needless reset", lambda h: h.note("gone", "deleted")),
    ("wrong undo", lambda h: h.notes.pop("undo")),
    ("wrong undo", lambda h: h.notes["undo"].update(start=5, end=6)),
    ("wrong live text", lambda h: h.notes.pop("word")),
    ("wrong live text", lambda h: h.notes.pop("last word")),
    ("wrong live text", lambda h: h.notes.pop("word") and h.notes.pop("last word")),
    ("wrong live text", lambda h: h.notes["last word"].update(text="b One two")),
    ("wrong live text", lambda h: h.note("stray", "text", text="c")),
    ("wrong pending", lambda h: h.notes.pop("pending")),
]
SOUND = {
    "as it is": lambda h: None,
    "text that a full Redis refused": lambda h: (
        h.calls["b"].value.update(text="b One two three"),
        h.fault("fill_memory"),
    ),
    "a stream that outlived its lease": lambda h: (
        h.calls["b"].value.update(text="b One two three"),
        h.change("b", ended=99),
    ),
    "another's stored answer": lambda h: h.stream("d", None, "b One two", "end_turn"),
    "an approval that was not acknowledged": lambda h: h.change("approve", outcome="unknown"),
    "the same decision again": lambda h: h.call("again", "approve", False, order=PAID),
    "a contrary decision that was refused": lambda h: h.refused("deny", PAID, "Conflict: approved"),
    "a decision on a call that was lost": lambda h: h.refused("deny", "o9p9", "InvalidArgument: no"),
    "a death between the start and the tool": lambda h: (h.calls.pop("refund"), h.say(2, UNKNOWN_OUTCOME)),
    "a missed undo": lambda h: (h.notes.pop("undo"), h.note("back", "resumed"), h.reset()),
    "a lost tail": lambda h: (h.see_a_lost_entry(), h.reset(8), h.fault("fail_over")),
    "discarded text": lambda h: (h.note("stray", "text", text="c"), h.note("drop", "discarded")),
}


@pytest.mark.parametrize(("rule", "spoil"), BREAKS, ids=[rule for rule, _ in BREAKS])
def test_each_rule_for_live_turns_can_fail(rule, spoil):
    history = History()
    spoil(history)
    assert history.broken() == {rule}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_history_of_live_turns_passes(name):
    history = History()
    SOUND[name](history)
    assert history.broken() == set()
