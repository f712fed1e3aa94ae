"""Judges a recorded history against what Redis holds. Each check yields (rule, what broke it)."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from itertools import accumulate, groupby, pairwise

from chaos import chat, check_live, check_storage, stock
from chaos.check_live import TWO_PRIMARIES
from chaos.history import checksum, says_full
from chaos.model import tally

_AT_ONCE = 0.005  # Seconds, as the guarantees page says.
_PAUSES_IN_A_WINDOW = 4


def check(calls, faults, sessions, settings, totals=None):
    """`calls` are the agents' and the model's, and `sessions` maps each id to its `Stored`.

    `totals` is the usage that the owner reports. Gives a list of "rule: session: detail".
    """
    by_session, found = defaultdict(list), []
    for call in calls:
        by_session[call.session].append(call)
    for id, stored in sessions.items():
        own = by_session[id]
        check_storage.name_the_redacted(own, stored.rows)
        for rule, detail in (
            *(_of_talkers if id in chat.SESSIONS else _of_agents)(own, stored, faults, settings),
            *check_storage.erasures(own, stored, faults),
            *check_storage.objects_and_keys(stored, settings),
            *_watchers(stored, faults),
            *_checkpoints(stored, settings),
            *_model_calls(own, stored.summaries, settings),
            *_errors(own, stored.rows, faults, settings),
        ):
            found.append(f"{rule}: {id}: {detail}")
    found += [f"{rule}: all: {detail}" for rule, detail in check_live.usage(sessions, totals or {})]
    if settings["stock_worker"] and not stock_summaries(sessions):
        found.append("idle stock worker: all: it committed no summary")
    return found


def _of_agents(calls, stored, faults, settings):
    yield from _messages(calls, stored.rows)
    yield from _turns(calls, stored.rows)
    yield from _mail(calls, stored)
    yield from _reads(calls, stored.rows, faults, settings)
    yield from _own_reads(calls, stored.rows)


def _of_talkers(calls, stored, faults, settings):
    yield from check_live.streams(calls, stored.rows, faults, settings)
    yield from check_live.approvals(calls, stored)


def _watchers(stored, faults):
    for name, notes in stored.watched.items():
        for rule, detail in check_live.Watched(stored, faults).check(notes):
            yield rule, f"the {name} watcher: {detail}"


def stock_summaries(sessions):
    return sum(summary["model"] == stock.NAME for stored in sessions.values() for summary in stored.summaries)


def _of(calls, kind, outcome=None):
    return [call for call in calls if call.kind == kind and outcome in (None, call.outcome)]


def _messages(calls, rows):
    writers, places = defaultdict(list), defaultdict(list)
    for call in calls:
        for tag in call.args.get("messages", ()):
            writers[tag].append(call)
    for seq, row in enumerate(rows):
        if row["seq"] != seq:
            yield "misnumbered", f"entry {seq} calls itself {row['seq']}"
        if "mail" not in row:
            places[row["tag"]].append(seq)

    for tag, seqs in places.items():
        able = [call for call in writers[tag] if call.outcome != "fail"]
        if len(seqs) > 1:
            yield "doubled", f"{tag} is at {seqs}"
        if not able:
            yield "unasked", f"{tag} is at {seqs}, but its writes were {writers[tag]}"
        elif "erased" not in (row := rows[seqs[0]]) and able[0].args["messages"][tag] != checksum(
            row["message"]
        ):
            yield "changed", f"{tag} at {seqs[0]} is not what was written"
    for call in calls:
        if "messages" in call.args:
            yield from _one_write(call, [places.get(tag, [None])[0] for tag in call.args["messages"]], rows)

    # If one write was acknowledged before another began, it comes first.
    earliest, witness = math.inf, None
    for tag, seqs in sorted(places.items(), key=lambda item: item[1], reverse=True):
        if earliest < min((call.began for call in writers[tag]), default=-math.inf):
            yield "reordered", f"{witness} was acknowledged before {tag} was sent, but comes after it"
        # A write that was stored after its call ended had been lost, and was sent again under its key.
        ends = [call.ended for call in writers[tag] if call.outcome == "ok"]
        acknowledged = min([end for end in ends if rows[seqs[0]]["at"] <= end] or ends, default=math.inf)
        if acknowledged < earliest:
            earliest, witness = acknowledged, tag


def _one_write(call, seqs, rows):
    if all(seq is None for seq in seqs):
        if call.outcome == "ok":
            yield "lost", call
    elif None in seqs or seqs != list(range(seqs[0], seqs[-1] + 1)):
        yield "torn", f"{call} is at {seqs}"
    elif call.kind == "append" and call.outcome == "ok" and call.value != seqs[-1]:
        yield "moved", f"{call} is at {seqs}"
    elif "after" in call.args and any(row["live"] for row in rows[call.args["after"] + 1 : seqs[0]]):
        yield "overtaken", f"{call} is at {seqs}"


def _turns(calls, rows):
    turn_of = {
        tag: call.args["turn"]
        for call in calls
        if "turn" in call.args
        for tag in call.args.get("messages", ())
    }
    in_turns = [row for row in rows if row["tag"] in turn_of]
    for turn, count in Counter(turn for turn, _ in groupby(turn_of[row["tag"]] for row in in_turns)).items():
        if count > 1:
            yield "interleaved", f"another turn wrote inside the turn of {turn}"

    answered = {turn_of[row["tag"]] for row in in_turns if row["message"]["role"] == "assistant"}
    failed = _of(calls, "abandon") + [call for call in _of(calls, "turn") if call.error]
    may_go = {call.args["turn"] for call in failed} - answered
    may_go |= {call.args["turn"] for call in _of(calls, "rollback") if call.outcome != "fail"}
    must_go = {call.args["turn"] for call in _of(calls, "rollback", "ok")}
    may_go |= {call.args["tag"] for call in _of(calls, "undo") if call.outcome != "fail"}
    must_go |= {call.args["tag"] for call in _of(calls, "undo", "ok")}
    for row in rows:
        turn = turn_of.get(row["tag"], row["tag"])
        if not row["live"] and turn not in may_go:
            yield "retracted", f"{row['tag']} at {row['seq']}, which nobody undid"
        if row["live"] and turn in must_go:
            yield "not undone", f"{row['tag']} at {row['seq']}, which was undone or rolled back"


def _is_shown(row):
    return row["live"] and "erased" not in row


def _checkpoints(stored, settings):
    end, expected = 0, ""
    for summary in stored.summaries:
        span = f"{summary['start']} to {summary['end']}"
        if summary["start"] != end or not summary["start"] < summary["end"] <= len(stored.rows):
            yield "not tiled", f"the checkpoint from {span} follows one that ends at {end}"
            return
        end = summary["end"]
        folded = stored.rows[summary["start"] : end]
        expected = tally([row["tag"] for row in folded if _is_shown(row) and row["tag"]], expected)
        if summary["text"] != expected:
            yield "wrong summary", f"{span} says {summary['text'][:80]!r}, and should say {expected!r}"
            return
    if settings["enabled"] and stored.is_behind(settings["compact_at_tokens"]):
        yield "behind", f"only {end} of {len(stored.rows)} messages were summarised in the end"


def _mail(calls, stored):
    delivered = [row for row in stored.rows if "mail" in row]
    kept = [(row["mail"]["to"], row["tag"], row["mail"]["id"]) for row in delivered] + stored.waiting
    copies, ids = Counter((to, tag) for to, tag, _ in kept), defaultdict(set)
    in_log = {(row["mail"]["to"], row["tag"]) for row in delivered}
    for (to, tag), count in copies.items():
        if count > 1:
            yield "mail doubled", f"{to} has {tag} {count} times"
    for _, tag, id in kept:
        ids[tag].add(id)

    acks = [call for call in _of(calls, "ack") if call.outcome != "fail"]
    dealt_with = {(call.args["agent"], tag) for call in acks for tag in call.args["tags"]}
    gone = {}  # When each was known to have left its mailbox.
    for call in sorted(_of(calls, "ack", "ok") + _of(calls, "deliver", "ok"), key=lambda call: -call.ended):
        for tag in call.args.get("tags") or [tag for tag, _ in call.value]:
            gone[call.args["agent"], tag] = call.ended
    for to, tag in gone.keys() & {(to, tag) for to, tag, _ in stored.waiting}:
        yield "mail doubled", f"{to} had dealt with {tag}, but it is waiting again"
    for call in _of(calls, "receive", "ok") + _of(calls, "deliver", "ok"):
        for tag, id in call.value:
            ids[tag].add(id)
            if gone.get((call.args["agent"], tag), math.inf) < call.began:
                yield "mail doubled", f"{tag} came again after it was dealt with: {call}"
            if call.kind == "deliver" and (call.args["agent"], tag) not in in_log:
                yield "mail lost", f"{tag} was delivered, but is not in the log"

    for call in _of(calls, "send", "ok"):
        tag = call.args["tag"]
        ids[tag].add(call.value)
        for to in call.args["to"]:
            if (to, tag) not in copies and (to, tag) not in dealt_with:
                yield "mail lost", f"{to} never got {call}"
    sent = {call.args["tag"] for call in _of(calls, "send") if call.outcome != "fail"}
    for tag, found in ids.items():
        if tag not in sent:
            yield "unasked", f"the mail {tag} was refused or never sent"
        if len(found) > 1:
            yield "mail doubled", f"{tag} was sent as {sorted(found)}"

    orders = defaultdict(list)
    for row in delivered:
        orders[row["mail"]["sender"], row["mail"]["to"]].append([*map(int, row["mail"]["id"].split("-"))])
    for (sender, to), order in orders.items():
        if any(first > second for first, second in pairwise(order)):
            yield "mail reordered", f"from {sender} to {to}"


def _during(call, faults, *kinds):
    return any(fault.kind in kinds and fault.overlaps(call) for fault in faults)


def _reads(calls, rows, faults, settings):
    """A read shows all that was acknowledged before it, unless a deposed primary may have answered.

    A turn's first context may have been read as the turn began, if it follows at once.
    """
    turns = {call.args["turn"]: call for call in _of(calls, "turn", "ok")}
    live = {row["seq"] for row in rows if row["live"]}
    written = sorted((call.ended, call.value) for call in _of(calls, "append", "ok") if call.value in live)
    newest = [-1, *accumulate((seq for _, seq in written), max)]
    for call in _of(calls, "context", "ok"):
        if call.value["errors"]:
            yield "refused context", call
        if call.value["tokens"] > settings["context_tokens"]:
            yield "over budget", call
        turn = turns.get(call.args.get("first_of"))
        began = turn.began if turn and call.began - turn.ended < _AT_ONCE else call.began
        known = newest[bisect_left(written, (began,))]
        if call.value["last_seq"] < known and not _during(call, faults, *TWO_PRIMARIES):
            yield "stale context", f"{known} had been acknowledged before {call}"
    gone = {row["seq"] for row in rows if not _is_shown(row)}
    for call in _of(calls, "search", "ok"):
        if call.args["seq"] not in gone.union(call.value) and not _during(call, faults, *TWO_PRIMARIES):
            yield "not found", call


def _own_reads(calls, rows):
    """Whoever answers, no context is behind an entry that its process had written or read before.

    An entry counts only if it is live in the end, and was stored by the end of the call that knew of it.
    If it was stored later, a failover had lost it and its writer has sent it again.
    """
    places = {(row["tag"], row.get("mail", {}).get("to")): row for row in rows if row["live"]}

    def newest_known(call):
        if call.kind == "deliver":
            keys = [(tag, call.args["agent"]) for tag, _ in call.value]
        else:
            tags = call.value["tags"] if call.kind == "context" else call.args.get("messages", ())
            keys = [(tag, None) for tag in tags]
        limit = call.value["last_seq"] if call.kind == "context" else math.inf
        found = [places[key] for key in keys if key in places]
        return max(
            (row["seq"] for row in found if row["at"] <= call.ended and row["seq"] <= limit), default=-1
        )

    by_process = defaultdict(list)
    for call in sorted((call for call in calls if call.outcome == "ok"), key=lambda call: call.ended):
        by_process[call.process].append(call)
    for own in by_process.values():
        newest = [-1, *accumulate(map(newest_known, own), max)]
        for call in _of(own, "context"):
            known = newest[bisect_left(own, call.began, key=lambda earlier: earlier.ended)]
            if call.value["last_seq"] < known:
                yield "went back", f"its process had written or read {known} before {call}"


def runaway_limit(settings):
    """(seconds, the most calls to the model that one session may make in them with no checkpoint).

    A job makes `max_retries` + 1 calls at most, and if they fail, the session rests for `fail_cooldown`.
    A window holds one job more than it holds rests. One more is allowed, for a job that a fault cuts short.
    """
    jobs = _PAUSES_IN_A_WINDOW + 2
    return _PAUSES_IN_A_WINDOW * settings["fail_cooldown"], jobs * (settings["max_retries"] + 1)


def _model_calls(calls, summaries, settings):
    seconds, most = runaway_limit(settings)
    committed = sorted(summary["at"] for summary in summaries)
    # An undo or a redaction erases checkpoints, and then only a spoiled call is known to have led to none.
    has_all = not any(call.kind in ("undo", "redact") for call in calls)
    asked = sorted(call.began for call in _of(calls, "model") if has_all or call.args["spoiled"])
    for _, stretch in groupby(asked, key=lambda at: bisect_right(committed, at)):
        times = list(stretch)
        count = max(bisect_right(times, at + seconds) - place for place, at in enumerate(times))
        if count > most:
            yield "runaway", f"{count} calls to the model in {seconds:g} s with no checkpoint; {most} may be"


def _errors(calls, rows, faults, settings):
    """An error needs a cause. A lost reply, a restart, a moving slot or another's death is none."""
    turns_began = {call.args["turn"]: call.began for call in _of(calls, "turn")}
    orders = {order for row in rows for order in check_live.orders_in(row)}
    contested = {
        kind: {call.args["order"] for call in _of(calls, other) if call.outcome != "fail"}
        for kind, other in (("approve", "deny"), ("deny", "approve"))
    }

    def is_expected(call):
        kind = call.error.partition(":")[0]
        if kind == "TurnLost":
            began = call.began if call.kind == "stream" else turns_began[call.args["turn"]]
            return call.ended - began >= settings["turn_ttl"]
        if says_full(call.error):
            is_read = call.kind in ("context", "search", "agents", "pending", "history", "archive")
            return not is_read and _during(call, faults, "fill_memory")
        if check_storage.is_an_outage(call, faults):
            return True
        if call.kind == "archive" and kind == "SessionNotFound":
            return not rows or call.began <= rows[0]["at"]
        if kind == "NotReplicated":
            return _during(call, faults, "fail_over", "restart_redis", *TWO_PRIMARIES)
        if call.kind in ("approve", "deny"):  # A contrary decision, or a call that a failover has lost.
            order = call.args["order"]
            return order in contested[call.kind] if kind == "Conflict" else order not in orders
        return kind == "TurnBusy" or (kind == "Conflict" and "after" in call.args)

    for call in calls:
        if call.error and not is_expected(call):
            yield "client error", call
