"""The Redis deployments that a run can use, and the faults that differ between them."""

import contextlib
import signal
import time

import redis

from support.replicated_cluster import ReplicatedCluster, is_primary
from support.servers import RedisServer
from support.topologies import SentinelSet
from support.waiting import wait_until

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
_LOGGED = ("--logfile", "redis.log")
_REPLICA_WAITS = {"min_replicas": 1, "replica_timeout": 3}


def rewrite_log(server):
    """What `docs/guarantees.md` asks of an operator after a crash. `test_torn_file.py` shows why."""
    with server.client() as client:

        def is_idle():
            state = client.info("persistence")
            return not (state["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"])

        if client.info("persistence")["aof_enabled"]:
            wait_until(is_idle, "Redis's own rewrite")
            client.bgrewriteaof()
            wait_until(is_idle, "the append-only file to be rewritten")


class StandaloneStage:
    def __init__(self, directory, stack):
        self._redis = stack.enter_context(RedisServer(directory, *DURABLE, *_LOGGED))
        self.url, self.settings = self._redis.url, {}
        self.rq_options = ("--url", self.url)
        """What tells a stock RQ worker where the queue is."""

    def primaries(self):
        """The servers that take writes, the queue's last."""
        return [self._redis]

    def client(self):
        """Reaches every key but the queue's."""
        return self._redis.client()

    def restart(self, random):
        server = random.choice(self.primaries())
        server.kill()
        time.sleep(random.uniform(0, 0.5))
        server.start()
        rewrite_log(server)


class SentinelStage(StandaloneStage):
    def __init__(self, directory, stack):
        self._redis = stack.enter_context(SentinelSet(directory, *_LOGGED))
        self.url, self.settings = self._redis.url, _REPLICA_WAITS
        hosts = [("127.0.0.1", sentinel.port) for sentinel in self._redis.sentinels]
        sentinel = {"INSTANCES": hosts, "MASTER_NAME": "memstore"}
        (directory / "rq_settings.py").write_text(f"SENTINEL = {sentinel!r}\n")  # RQ has no URL for it.
        self.rq_options = ("--path", directory, "--config", "rq_settings")

    def primaries(self):
        return [self._redis.primary()]

    def _replicas(self):
        primary = self._redis.primary()
        return [server for server in self._redis.servers if server is not primary]

    def _settle(self):
        def is_settled():
            with contextlib.suppress(redis.ConnectionError):  # A server cuts its clients as it is demoted.
                return self._redis._is_settled()

        wait_until(is_settled, "the Sentinels to settle", 120)

    def restart(self, random):
        """A replica. A primary that dies is `fail_over`."""
        replica = random.choice(self._replicas())
        replica.kill()
        self._redis.start_as_replica(replica)
        self._settle()

    def fail_over(self, random, *, returns_as_primary=False):
        """The old primary comes back with its old data, while some Sentinel may still name it.

        As a replica it keeps that data until its first sync, for which Redis waits 5 s by default.
        """
        old = self._redis.primary()
        _kill_ahead_of(old, self._replicas(), random)
        self._wait_for_a_successor(old)
        with self._redis.client() as client:
            client.config_set("repl-diskless-sync-delay", random.choice((0, 2)))
            if returns_as_primary:
                old.start()
            else:
                self._redis.start_as_replica(old)
            self._settle()
            client.config_set("repl-diskless-sync-delay", 0)

    def split_brain(self, random):
        """Freeze the primary until it has a successor. It then takes writes until the Sentinels demote it."""
        old = self._redis.primary()
        with frozen(old):
            self._wait_for_a_successor(old)
        self._settle()

    def _wait_for_a_successor(self, old):
        wait_until(lambda: self._redis.primary() is not old, "a failover", 120)


class ClusterStage(StandaloneStage):
    def __init__(self, directory, stack):
        self._redis = stack.enter_context(ReplicatedCluster(directory, *DURABLE, *_LOGGED))
        self.url, self.settings = self._redis.url, _REPLICA_WAITS | {"queue_url": self._redis.queue_url}
        self.rq_options = ("--url", self._redis.queue_url)

    def primaries(self):
        return [*self._redis.nodes, self._redis.queue]

    def restart(self, random):
        super().restart(random)
        self._redis.settle()

    def move_slot(self, key, halfway=lambda: None):
        """Redis does not wait for the replicas to learn of the move. This does, before the next fault."""
        self._redis.move_slot(key, halfway)
        self._redis.settle()

    def _pair(self, random):
        """The primary of a session, of the owner or of the due set, and its replica."""
        primary = self._redis.node_of(random.choice(("{s0}", "{s1}", "{s101}", "{ada}", "memstore:due")))
        return primary, self._redis.replicas[self._redis.nodes.index(primary)]

    def fail_over(self, random):
        old, replica = self._pair(random)
        _kill_ahead_of(old, [replica], random)
        wait_until(lambda: is_primary(replica), "a failover", 120)
        old.start()  # It learns from the others that it is now a replica.
        self._redis.settle()
        rewrite_log(old)

    def split_brain(self, random):
        """Freeze a primary until it has a successor. It then answers until it hears of that."""
        old, replica = self._pair(random)
        with frozen(old):
            wait_until(lambda: is_primary(replica), "a failover", 120)
        self._redis.settle()


def _kill_ahead_of(primary, replicas, random):
    """Kill a primary when its replicas have missed some writes.

    On loopback they would otherwise have everything, and no failover could lose anything.
    """
    with frozen(*replicas), primary.client() as client:
        client.execute_command("CLIENT", "KILL", "TYPE", "replica")
        time.sleep(random.uniform(0.3, 0.8))
        primary.kill()


@contextlib.contextmanager
def frozen(*servers):
    for server in servers:
        server._process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for server in servers:
            server._process.send_signal(signal.SIGCONT)


STAGES = {"standalone": StandaloneStage, "sentinel": SentinelStage, "cluster": ClusterStage}
