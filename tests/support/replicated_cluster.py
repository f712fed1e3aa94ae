"""A Cluster that can fail over."""

import contextlib

import redis

from support.topologies import Cluster, _ask, _folder
from support.waiting import wait_until

_OPTIONS = (
    *("--cluster-node-timeout", "3000", "--repl-diskless-sync-delay", "0"),
    *("--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no"),
)


class ReplicatedCluster(Cluster):
    """Each of `nodes` has its replica at the same place in `replicas`, as of the last `settle`."""

    def __init__(self, directory, *options):
        super().__init__(directory, *_OPTIONS, *options)
        self.replicas = [self._node(_folder(directory, f"replica-{n}")) for n in range(3)]

    def _start(self):
        super()._start()
        for replica in self.replicas:
            self.enter_context(replica)
            self._introduce(replica)
        for node, replica in zip(self.nodes, self.replicas, strict=True):
            wait_until(lambda node=node, replica=replica: _follow(replica, node), "a replica to join")
        self.settle()

    def settle(self):
        """Wait until every primary has a replica in step, and all the nodes agree on who serves what."""

        def is_settled():
            with contextlib.suppress(redis.ConnectionError):
                return all(map(self._is_paired, range(3))) and self.is_ready() and self._all_agree()

        wait_until(is_settled, "the Cluster to settle", 120)

    def _is_paired(self, place):
        if is_primary(self.replicas[place]):
            self.nodes[place], self.replicas[place] = self.replicas[place], self.nodes[place]
        return _ask(self.replicas[place], "INFO", "replication").get("master_link_status") == "up"

    def _all_agree(self):
        def view(server):
            nodes = _ask(server, "CLUSTER NODES")
            return {at: (n["flags"].removeprefix("myself,"), n["slots"]) for at, n in nodes.items()}

        first, *others = map(view, (*self.nodes, *self.replicas))
        roles = sorted(flags for flags, _ in first.values())
        return roles == ["master"] * 3 + ["slave"] * 3 and all(other == first for other in others)


def is_primary(server):
    return _ask(server, "INFO", "replication")["role"] == "master"


def _follow(replica, node):
    with contextlib.suppress(redis.ResponseError):  # It has not heard of that node yet.
        return _ask(replica, "CLUSTER REPLICATE", _ask(node, "CLUSTER MYID"))
