"""With `min_replicas`, what was acknowledged outlives a failover to a replica that had fallen behind."""

import contextlib

import anthropic
import pytest

from memstore import NotReplicated
from support.bridge import client_for
from support.messages import call, dump
from support.servers import LossyProxy, RedisServer
from support.waiting import wait_until


class Pair:
    def __init__(self, primary, replica):
        self.primary, self.replica = primary, replica

    def cut_off_the_replica(self):
        with self.replica.client() as client:
            client.replicaof("NO", "ONE")


@pytest.fixture
def pair(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(
            RedisServer(tmp_path_factory.mktemp("primary"), "--repl-diskless-sync-delay", "0")
        )
        follow = ("--replicaof", "127.0.0.1", str(primary.port))
        replica = stack.enter_context(RedisServer(tmp_path_factory.mktemp("replica"), *follow))
        with primary.client() as client:
            wait_until(lambda: client.set("ready", 1) and client.wait(1, 100), "the replica")
        yield Pair(primary, replica)


def test_mail_whose_ack_returned_does_not_come_again(make_store, pair):
    settings = {"min_replicas": 1, "replica_timeout": 0.2, "mail_ttl": 0.05}
    sender = make_store(pair.primary.url, **settings | {"replica_timeout": 60}).session("s", agent="ann")
    sender.mailbox.send("bob", "Pay the invoice.")
    mailbox = make_store(pair.primary.url, **settings).session("s", agent="bob").mailbox
    (mail,) = mailbox.receive()
    pair.cut_off_the_replica()
    with pytest.raises(NotReplicated):
        mailbox.ack(mail)
    (again,) = make_store(pair.replica.url, mail_ttl=0.05).session("s", agent="bob").mailbox.receive(wait=30)
    assert again.id == mail.id


@pytest.mark.parametrize("survivor", ["primary", "replica"])
def test_an_approved_call_whose_start_no_replica_confirms_does_not_run(make_store, pair, model, survivor):
    """The primary has the mark, and so never runs it. The replica has not, and runs it once."""
    refunds = []

    @anthropic.beta_tool
    def refund() -> str:
        """Pay back."""
        refunds.append("paid")
        return "Paid."

    def run(session, *prompt, **options):
        options |= {"tools": [refund], "needs_approval": ["refund"], "model": "m", "max_tokens": 999}
        return session.run(client_for(session, model), *prompt, **options)

    def cut_off_at_the_start(request):
        if held["id"].encode() in request and not cuts:
            cuts.append(pair.cut_off_the_replica())
        return False

    session, cuts = make_store(pair.primary.url, min_replicas=1, replica_timeout=60).session("s"), []
    model.script([call("a", "refund")])
    assert run(session, "Refund me.").stop_reason == "pending"
    (held,) = session.pending_calls()
    session.approve(held["id"])
    with LossyProxy(pair.primary.port) as proxy:
        proxy.lose = cut_off_at_the_start
        store = make_store(proxy.url, min_replicas=1, replica_timeout=0.5)
        with pytest.raises(NotReplicated):
            run(store.session("s"))
    with pair.primary.client() as client:
        assert " started " in client.hget("memstore:{s}:calls", held["id"]) and refunds == []

    session = make_store(getattr(pair, survivor).url).session("s")
    session.end_turn()  # The replica never heard that the turn ended.
    assert run(session).stop_reason == "end_turn"
    assert refunds == ["paid"] * (survivor == "replica")
    assert ("outcome unknown" in dump(model.requests[-1])) == (survivor == "primary")
