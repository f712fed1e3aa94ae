"""The checks of undos, redactions, objects and keys. Each yields (rule, what broke it)."""

import math

from chaos.check_live import TWO_PRIMARIES

OUTAGES = ("break_archive", "unmount_archive")
_NEED_THE_ARCHIVE = {"archive", "compact", "context", "history", "redact", "rollback", "search", "undo"}
_NEED_THE_ARCHIVE |= {"stream", "pending", "approve", "deny"}


def name_the_redacted(calls, rows):
    """Gives each redacted row the tag that it had, and the times between which it lost that."""
    for call in calls:
        if call.kind == "redact" and call.outcome != "fail" and call.args["seq"] < len(rows):
            row = rows[call.args["seq"]]
            if row.get("redacted") and row["message"]["content"] == "[redacted]":
                ended = call.ended if call.outcome == "ok" else math.inf
                row |= {"tag": call.args["tag"], "erased": (call.began, ended)}


def is_an_outage(call, faults):
    is_about_it = call.error.startswith("Unavailable") and "the archive at" in call.error
    is_down = any(fault.kind in OUTAGES and fault.overlaps(call) for fault in faults)
    return is_about_it and is_down and call.kind in _NEED_THE_ARCHIVE


def erasures(calls, stored, faults):
    rows = stored.rows
    erased = {row["tag"]: row["erased"][1] for row in rows if "erased" in row}
    for row in rows:
        if row.get("redacted") and "erased" not in row:
            yield "redacted", f"entry {row['seq']}, which nobody redacted"
    for tag in erased.keys() & stored.archived_tags.keys():
        yield "not erased", f"{tag} is in {stored.archived_tags[tag]}"
    for call in calls:
        if call.outcome != "ok":
            continue
        if call.kind == "redact" and call.args["tag"] not in erased:
            yield "not erased", call
        if call.kind not in ("history", "context") or "first_of" in call.args:
            continue
        if any(fault.kind in TWO_PRIMARIES and fault.overlaps(call) for fault in faults):
            continue
        if any(erased.get(tag, math.inf) < call.began for tag in call.value["tags"]):
            yield "not erased", f"a redacted message was read by {call}"
        if call.kind == "history":
            wanted, tags = rows[call.args["start"] : call.args["before"]], call.value["tags"]
            if len(tags) != len(wanted) or not all(map(_may_read_as, wanted, tags, [call] * len(tags))):
                yield "wrong history", call


def _may_read_as(row, tag, call):
    return tag == row["tag"] or (tag is None and "erased" in row and row["erased"][0] < call.ended)


def objects_and_keys(stored, settings):
    for detail in stored.damage:
        yield "bad object", detail
    if settings.get("encryption_keys") and stored.rows:
        if stored.plain_values:
            yield "not sealed", f"{stored.plain_values} values or objects are plain"
        if stored.wrapped_by != 0:
            yield "not rekeyed", "its data key is not wrapped by the key that was first in the last rekey"
