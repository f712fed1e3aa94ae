"""With `min_replicas`, what was acknowledged outlives a failover to a replica that had fallen behind."""

import contextlib

import pytest

from memstore import NotReplicated
from support.servers import RedisServer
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
