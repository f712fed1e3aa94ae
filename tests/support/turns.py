"""What the tests of turns, undoing and mail share."""

import pytest

from support.servers import LossyProxy


class Boom(Exception):
    """Stands for any error in the caller's own code."""


def said(session, **options):
    return [entry.message["content"] for entry in session.history(**options)]


def keys_holding(db, text):
    """By each key's serialised bytes, which also show what a stream has only marked as deleted."""
    db.config_set("rdbcompression", "no")
    try:
        return sorted(key for key in db.scan_iter() if text.encode() in db.dump(key))
    finally:
        db.config_set("rdbcompression", "yes")


def session_keys(db, session_id="s"):
    return {key.partition("}:")[2] for key in db.scan_iter(f"memstore:{{{session_id}}}:*")}


def age_holds(db, agent):
    """Make the mail that `agent`'s readers hold look long abandoned, without waiting for `mail_ttl`."""
    key = f"memstore:{{s}}:mail:{agent}"
    for held in db.xpending_range(key, "memstore", "-", "+", 10_000):
        db.xclaim(key, "memstore", "reader", 0, [held["message_id"]], idle=10**7, justid=True)


@pytest.fixture
def proxy(redis_server, db):
    with LossyProxy(redis_server.port) as started:
        yield started


def lose_every_first_reply(proxy):
    """Each distinct script call runs, loses its reply, and so is sent a second time."""
    seen = set()

    def lose(request):
        is_new = b"EVAL" in request and request not in seen
        seen.symmetric_difference_update([request])
        return is_new

    proxy.lose = lose
