"""The Redis deployments that a run can use, and the faults that differ between them."""

import contextlib
import signal
import time

import redis

from support.servers import RedisServer
from support.topologies import Cluster, SentinelSet
from support.waiting import wait_until

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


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
        self._redis = stack.enter_context(RedisServer(directory, *DURABLE))
        self.url, self.settings = self._redis.url, {}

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
        self._redis = stack.enter_context(SentinelSet(directory))
        self.url, self.settings = self._redis.url, {"min_replicas": 1, "replica_timeout": 3}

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

    def fail_over(self, lag):
        """Kill the primary when its replicas have missed `lag` seconds of writes.

        On loopback they would otherwise have everything, and no failover could lose anything.
        """
        old = self._redis.primary()
        with _frozen(*self._replicas()), old.client() as client:
            client.execute_command("CLIENT", "KILL", "TYPE", "replica")
            time.sleep(lag)
            old.kill()
        self._wait_for_a_successor(old)
        self._redis.start_as_replica(old)
        self._settle()

    def split_brain(self):
        """Freeze the primary until it has a successor. It then takes writes until the Sentinels demote it."""
        old = self._redis.primary()
        with _frozen(old):
            self._wait_for_a_successor(old)
        self._settle()

    def _wait_for_a_successor(self, old):
        wait_until(lambda: self._redis.primary() is not old, "a failover", 120)


class ClusterStage(StandaloneStage):
    def __init__(self, directory, stack):
        self._redis = stack.enter_context(Cluster(directory, *DURABLE))
        self.url, self.settings = self._redis.url, {"queue_url": self._redis.queue_url}
        self.move_slot = self._redis.move_slot

    def primaries(self):
        return [*self._redis.nodes, self._redis.queue]

    def restart(self, random):
        super().restart(random)
        wait_until(self._redis.is_ready, "the Cluster")


@contextlib.contextmanager
def _frozen(*servers):
    for server in servers:
        server._process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for server in servers:
            server._process.send_signal(signal.SIGCONT)


STAGES = {"standalone": StandaloneStage, "sentinel": SentinelStage, "cluster": ClusterStage}
