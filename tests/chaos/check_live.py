"""The checks of streams, approvals, watchers and usage. Each yields (rule, what broke it)."""

import json
import re
from collections import Counter, defaultdict

from chaos import chat
from memstore._context.repair.tool_calls import UNKNOWN_OUTCOME
from support.messages import blocks

TWO_PRIMARIES = ("split_brain", "fail_over_and_return_as_primary")
_FAILOVERS = ("fail_over", *TWO_PRIMARIES)
_OUTCOME = re.compile(r"(Paid|Refused) (o\d+p\d+)\.")


def text_of(row):
    return "".join(block["text"] for block in blocks(row["message"], "text"))


def orders_in(row):
    """For each of its calls. One that is no refund has None."""
    return [call["input"].get("order") for call in blocks(row["message"], "tool_use")]


def ended_cleanly(stream, faults, settings):
    """Closing never raises for Redis. So it may store nothing if the lease has run out, or Redis is full."""
    is_full = any(fault.kind == "fill_memory" and fault.overlaps(stream) for fault in faults)
    is_in_time = stream.ended - stream.began < settings["turn_ttl"] and not is_full
    return stream.outcome == "ok" and (is_in_time or stream.value["stop_reason"] not in (None, "failed"))


def streams(calls, rows, faults, settings):
    prompts, written = defaultdict(list), defaultdict(str)
    replies = [text_of(row) for row in rows if row["live"] and row["message"]["role"] == "assistant"]
    for reply in replies:
        written[reply.partition(" ")[0]] += reply
    for row in rows:
        prompts[row["tag"]].append(row["live"])

    for call in calls:
        if call.kind == "request" and call.args["tokens"] > settings["context_tokens"]:
            yield "over budget", call
        if call.kind != "stream":
            continue
        name, tag = call.args["name"], call.args["tag"]
        if tag and len(prompts[tag]) > 1:
            yield "doubled", f"the prompt of {call}"
        if call.outcome != "ok":
            continue
        given, is_clean = call.value["text"], ended_cleanly(call, faults, settings)
        has_begun = given if call.value["stop_reason"] == "failed" else call.value["events"]
        if tag and is_clean and has_begun and not any(prompts[tag]):
            yield "prompt lost", call
        if not (tag or written[name]) and given in replies:  # The answer of another that had carried on.
            continue
        if not given.startswith(written[name]) or (is_clean and given != written[name]):
            yield "other text", f"{written[name]!r} is stored of {call}"


def approvals(calls, stored):
    by_order = defaultdict(lambda: defaultdict(list))
    for call in calls:
        if "order" in call.args and call.outcome != "fail":
            by_order[call.args["order"]][call.kind].append(call)
    said = json.dumps([row["message"] for row in stored.rows if row["live"]])
    outcomes = Counter(_OUTCOME.findall(said))
    never_ran = []

    for order in by_order.keys() | {order for _, order in outcomes}:
        runs, approves, denials = (by_order[order][kind] for kind in ("refund", "approve", "deny"))
        acknowledged = [call for call in approves + denials if call.outcome == "ok"]
        kinds, stage = {call.kind for call in acknowledged}, stored.held.get(order)
        if len(runs) > 1:
            yield "ran twice", runs
        if runs and ("deny" in kinds or not any(call.began < runs[0].began for call in approves)):
            yield "ran unapproved", f"{runs[0]}, with the decisions {approves + denials}"
        if len(kinds) > 1 or sum(call.value for call in acknowledged) > 1:
            yield "decided twice", acknowledged
        paid, refused = outcomes["Paid", order], outcomes["Refused", order]
        if paid + refused > 1 or (paid and not runs) or (refused and (runs or "approve" in kinds)):
            yield "wrong outcome", f"{order} ran {len(runs)} times; {paid} say paid, and {refused} refused"
        if (kinds and stage == "waiting") or (kinds == {"deny"} and not (stage or refused or runs)):
            yield "decision lost", acknowledged
        if kinds == {"approve"} and not (runs or stage or refused):
            never_ran.append(order)
    # One that was stopped between its start and its tool never runs, and the model is told so.
    if len(never_ran) > said.count(json.dumps(UNKNOWN_OUTCOME)[1:-1]):
        yield "decision lost", f"{sorted(never_ran)} were approved, but neither ran nor wait to"


def usage(sessions, totals):
    """`totals` has what the owner reports."""
    summed = defaultdict(Counter)
    for id, stored in sessions.items():
        for model, counts in stored.usage.items() if chat.SESSIONS.get(id) else ():
            summed[model].update(counts)
    if summed != {model: Counter(counts) for model, counts in totals.items()}:
        yield "usage", f"the owner reports {totals}, and its sessions {dict(summed)}"


class Watched:
    """Goes through what one watcher has noted of one session."""

    def __init__(self, stored, faults):
        self._stored, self._rows, self._faults = stored, stored.rows, faults
        self._position, self._text, self._pending = 0, "", []
        self._told, self._undone, self._told_at = set(), 0, None
        """The entries that it was told are undone, how many it knows to be, and when it was last told."""
        self._lost = []
        """What it has seen since its last reset that is not in the log."""
        self._unerased, self._erased = set(), set()
        """The redacted entries whose text it still has, and those that can no longer cause a reset."""
        self._is_owed_a_discard = False
        self._last = {"kind": "resumed", "at": 0}
        self._heard_at, self._following_since = 0, None

    def check(self, notes):
        for note in notes:
            yield from getattr(self, "_on_" + note["kind"])(note) or ()
            if note["kind"] != "resumed":
                self._heard_at = note["at"]
                self._following_since = self._following_since or note["at"]
            self._last = note
        undone = sum(not row["live"] for row in self._rows)
        waiting = [order for order, stage in self._stored.held.items() if stage == "waiting"]
        if self._lost:
            yield "no reset", f"it was never told that {self._lost} had been lost"
        if self._position != len(self._rows):
            yield "watched out of order", f"it ended at {self._position} of {len(self._rows)} entries"
        elif self._undone != undone:
            yield "wrong undo", f"it knows of {self._undone} undone entries, and there are {undone}"
        if self._unerased:
            yield "wrong redaction", f"it was never told that {sorted(self._unerased)} had been redacted"
        if self._text or self._is_owed_a_discard:
            yield "wrong live text", f"{self._text or 'its text'!r} was neither stored nor discarded"
        if sorted(self._pending) != sorted(waiting):
            yield "wrong pending", f"it was last told of {self._pending}, but {waiting} wait"

    def _faults_between(self, kinds, began, ended):
        return [f for f in self._faults if f.kind in kinds and f.began <= ended and began <= f.ended]

    def _may_be_lost(self, note):
        return self._faults_between(_FAILOVERS, note["at"] - 1, note["at"] + 1)

    def _on_resumed(self, note):
        self._following_since = None

    def _on_summary(self, note):
        """A summary is judged as it is stored."""

    def _on_deleted(self, note):
        """A session whose first write a failover has lost looks deleted. The watcher then starts again."""
        if 0 not in self._lost:
            yield "needless reset", f"nobody deleted the session: {note}"
            return
        self._position, self._text, self._pending, self._lost = 0, "", [], []
        self._told, self._undone, self._following_since = set(), 0, None

    def _on_pending(self, note):
        self._pending = note["orders"]

    def _on_text(self, note):
        if self._is_owed_a_discard:
            yield "wrong live text", f"{note} came after a reset, before the earlier text was discarded"
        self._text, self._is_owed_a_discard = self._text + note["text"], False

    def _on_discarded(self, note):
        self._text, self._is_owed_a_discard = "", False

    def _on_redacted(self, note):
        seq = note["start"]
        if not (any("erased" in row for row in self._rows[seq : seq + 1]) or self._may_be_lost(note)):
            yield "wrong redaction", note
        self._unerased.discard(seq)

    def _on_entry(self, note):
        seq = note["seq"]
        if seq != self._position:
            yield "watched out of order", f"entry {seq} came in place of {self._position}"
        self._position = seq + 1
        if (
            seq < len(self._rows)
            and "erased" in (row := self._rows[seq])
            and note["mark"][0] == row["mark"][0]
        ):
            self._unerased |= {seq} if note["mark"] != row["mark"] else set()
        elif seq >= len(self._rows) or note["mark"] != self._rows[seq]["mark"]:
            self._lost.append(seq)
            if not self._may_be_lost(note):
                yield "watched a phantom", note
        elif (row := self._rows[seq])["was_live"]:
            had, self._text = self._text, ""
            was_there = self._following_since and self._following_since < row["at"]
            is_due = row["live"] and (had or was_there) and not self._lost
            if not text_of(row).startswith(had) or (is_due and had != text_of(row)):
                yield "wrong live text", f"{had!r} came before entry {seq}, which says {text_of(row)!r}"

    def _on_retracted(self, note):
        seqs = set(range(note["start"], note["end"]))
        is_true = note["end"] <= self._position and not any(
            row["live"] for row in self._rows[note["start"] : note["end"]]
        )
        if seqs & self._told or not (is_true or self._may_be_lost(note)):
            yield "wrong undo", note
        self._told, self._undone, self._told_at = self._told | seqs, self._undone + len(seqs), note["at"]

    def _on_reset(self, note):
        """A replaced primary that still answers looks just like a lost tail."""
        undone = sum(not row["live"] for row in self._rows[: self._position])
        has_missed = self._last["kind"] == "resumed" and self._undone < note["undone"] <= undone
        erased = {row["seq"]: row["erased"] for row in self._rows[: self._position] if "erased" in row}
        if self._last["kind"] == "resumed":
            has_missed |= any(erased[seq][0] < note["at"] for seq in erased.keys() - self._erased)
            if not self._faults_between(_FAILOVERS, self._heard_at, note["at"]):
                self._erased |= {seq for seq, (_, ended) in erased.items() if ended < self._last["at"]}
        has_lost = self._lost or self._faults_between(TWO_PRIMARIES, self._heard_at, note["at"])
        if self._told_at and note["undone"] < self._undone:
            has_lost = has_lost or self._may_be_lost({"at": self._told_at})
        if has_lost:
            self._told = set()
        elif not has_missed:
            yield "needless reset", f"{note} after {self._last}"
        elif note["position"] != self._position:
            yield "watched out of order", f"{note} moved it from {self._position}"
        self._position, self._undone, self._told_at = note["position"], note["undone"], note["at"]
        self._is_owed_a_discard |= bool(self._text) and not self._lost
        self._lost, self._text, self._following_since, self._unerased = [], "", None, set()
