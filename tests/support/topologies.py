"""Real deployments on loopback. Each has `url`, `env`, `client()` and `empty()`, as a `RedisServer` does."""

import contextlib
import secrets
from urllib.parse import urlencode

import pytest
import redis
import trustme

from memstore._local import server_binary
from memstore._redis.connection.urls import several_hosts
from support.acl import new_passwords, render_acl
from support.servers import RedisServer, free_port
from support.waiting import wait_until

DURABLE = ("--appendonly", "yes", "--appendfsync", "everysec")
SLOTS = 16_384


def _folder(parent, name):
    (parent / name).mkdir(parents=True, exist_ok=True)
    return parent / name


def _ask(server, *command):
    with server.client() as client:
        return client.execute_command(*command)


def ready_made(url, api=redis, **options):
    """A client as a user would make it for that deployment."""
    target = several_hosts(url)
    if target is None:
        return api.Redis.from_url(url, **options)
    if target.kind == "cluster":
        return api.RedisCluster(*target.hosts[0], **options)
    return api.Sentinel(target.hosts).master_for(target.service, **options)


class TlsServer(RedisServer):
    """`url` has TLS, and a user with only the shipped ACL's rules for operators and workers.

    The plain port is for the test's own client.
    """

    def __init__(self, directory, *options):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(directory / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "own.pem")
        self.tls_port, self.password = free_port(), secrets.token_hex(12)
        tls = ["--tls-port", str(self.tls_port), "--tls-auth-clients", "no"]
        tls += ["--tls-cert-file", directory / "own.pem", "--tls-key-file", directory / "own.pem"]
        shipped = {line.split()[1]: line.split()[4:] for line in render_acl(new_passwords()).splitlines()}
        rules = [*shipped["operator"], *(rule for rule in shipped["worker"] if not rule.startswith("-@all"))]
        (directory / "users.acl").write_text(
            f"user default on nopass ~* &* +@all\nuser memstore on >{self.password} {' '.join(rules)}\n"
        )
        super().__init__(directory, *tls, "--aclfile", directory / "users.acl", *options)
        self.query = urlencode({"ssl_ca_certs": directory / "ca.pem"})
        self.url = f"rediss://memstore:{self.password}@127.0.0.1:{self.tls_port}/0?{self.query}"


class _Group(contextlib.ExitStack):
    def __enter__(self):
        super().__enter__()
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self


class _Sentinel(RedisServer):
    def __init__(self, directory, primary):
        super().__init__(directory)
        (directory / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {self.port}\n"
            f"sentinel monitor memstore 127.0.0.1 {primary.port} 2\n"
            "sentinel down-after-milliseconds memstore 2000\n"
            "sentinel failover-timeout memstore 4000\n"
        )
        self._command = [server_binary(), directory / "sentinel.conf", "--sentinel"]


class SentinelSet(_Group):
    """A primary, its replicas and three Sentinels."""

    def __init__(self, directory, *options, replicas=2):
        super().__init__()
        options = (*DURABLE, "--repl-diskless-sync-delay", "0", *options)
        self.servers = [RedisServer(_folder(directory, f"server-{n}"), *options) for n in range(replicas + 1)]
        self.sentinels = [_Sentinel(_folder(directory, f"sentinel-{n}"), self.servers[0]) for n in range(3)]
        self.url = f"redis+sentinel://{','.join(f'127.0.0.1:{s.port}' for s in self.sentinels)}/memstore"
        self.env = {}

    def _start(self):
        for server in self.servers:
            self.enter_context(server)
        for replica in self.servers[1:]:
            _ask(replica, "REPLICAOF", "127.0.0.1", self.servers[0].port)
        wait_until(lambda: self._all_follow(self.servers[0]), "the replicas")
        for sentinel in self.sentinels:
            self.enter_context(sentinel)
        wait_until(self._is_settled, "the Sentinels")

    def _views(self):
        return [_ask(sentinel, "SENTINEL MASTER", "memstore") for sentinel in self.sentinels]

    def _all_follow(self, primary):
        infos = [_ask(server, "INFO", "replication") for server in self.servers if server is not primary]
        return all(i.get("master_port") == primary.port and i["master_link_status"] == "up" for i in infos)

    def _is_settled(self):
        primary = self.primary()
        return self._all_follow(primary) and all(
            (view["port"], view["flags"], view["num-other-sentinels"], view["num-slaves"])
            == (primary.port, "master", 2, len(self.servers) - 1)
            for view in self._views()
        )

    def primary(self):
        port = max(self._views(), key=lambda view: view["config-epoch"])["port"]
        return next(server for server in self.servers if server.port == port)

    def fail_over(self):
        """Kill the primary, wait for its successor, and bring it back as a replica."""
        old = self.primary()
        old.kill()
        wait_until(lambda: self.primary() is not old, "a failover")
        self.start_as_replica(old)
        wait_until(self._is_settled, "the Sentinels to settle")

    def start_as_replica(self, server):
        server.start("--replicaof", "127.0.0.1", str(self.primary().port))

    @property
    def port(self):
        return self.primary().port

    def client(self):
        return self.primary().client()

    def empty(self):
        self.primary().empty()


class _WholeCluster(redis.RedisCluster):
    """Asks every node where a single server would answer for all. Figures are of the node that has "s"."""

    def keys(self, pattern="*"):
        return list(self.scan_iter(pattern))

    def config_set(self, *arguments):
        return super().config_set(*arguments, target_nodes=self.PRIMARIES)

    def config_resetstat(self):
        return super().config_resetstat(target_nodes=self.PRIMARIES)

    def info(self, section):
        return self.get_redis_connection(self.get_node_from_key("{s}")).info(section)


class Cluster(_Group):
    """Three primaries, and a single server for the queue."""

    def __init__(self, directory, *options):
        super().__init__()
        self._options, self._bus_ports = options, {}
        self.nodes = [self._node(_folder(directory, f"node-{n}")) for n in range(3)]
        self.queue = RedisServer(_folder(directory, "queue"))
        self.url = f"redis+cluster://{','.join(f'127.0.0.1:{node.port}' for node in self.nodes)}"
        self.queue_url = self.queue.url
        self.env = {"MEMSTORE_QUEUE_URL": self.queue_url}

    def _node(self, directory):
        port = free_port()
        options = ("--cluster-enabled", "yes", "--cluster-port", str(port), *DURABLE, *self._options)
        node = RedisServer(directory, *options)
        self._bus_ports[node] = port
        return node

    def _introduce(self, node):
        _ask(node, "CLUSTER MEET", "127.0.0.1", self.nodes[0].port, self._bus_ports[self.nodes[0]])

    def _start(self):
        self.enter_context(self.queue)
        for number, node in enumerate(self.nodes):
            self.enter_context(node)
            _ask(node, "CLUSTER ADDSLOTSRANGE", SLOTS * number // 3, SLOTS * (number + 1) // 3 - 1)
            _ask(node, "CLUSTER SET-CONFIG-EPOCH", number + 1)
        for node in self.nodes[1:]:
            self._introduce(node)
        wait_until(self.is_ready, "the Cluster")

    def is_ready(self):
        return all(_ask(node, "CLUSTER INFO")["cluster_state"] == "ok" for node in self.nodes)

    def node_of(self, key):
        slot = redis.crc.key_slot(key.encode())
        port = next(
            p[1] for low, high, p, *_ in _ask(self.nodes[0], "CLUSTER", "SLOTS") if low <= slot <= high
        )
        return next(node for node in self.nodes if node.port == port)

    def move_slot(self, key, halfway=lambda: None):
        """Move the key's slot to the next node, a key at a time. `halfway` runs after the first has gone."""
        slot, source = redis.crc.key_slot(key.encode()), self.node_of(key)
        target = self.nodes[(self.nodes.index(source) + 1) % 3]
        _ask(target, "CLUSTER SETSLOT", slot, "IMPORTING", _ask(source, "CLUSTER MYID"))
        _ask(source, "CLUSTER SETSLOT", slot, "MIGRATING", target_id := _ask(target, "CLUSTER MYID"))
        while keys := _ask(source, "CLUSTER GETKEYSINSLOT", slot, 1):
            _ask(source, "MIGRATE", "127.0.0.1", target.port, keys[0], 0, 10_000)
            halfway()
            halfway = lambda: None  # noqa: E731
        for node in (target, source, *set(self.nodes) - {source, target}):
            _ask(node, "CLUSTER SETSLOT", slot, "NODE", target_id)

    @property
    def port(self):
        pytest.skip("a Cluster's clients would go around a proxy")

    def client(self):
        return _WholeCluster(
            "127.0.0.1", self.nodes[0].port, decode_responses=True, encoding_errors="backslashreplace"
        )

    def empty(self):
        for server in (*self.nodes, self.queue):
            server.empty()


TOPOLOGIES = {"standalone": RedisServer, "tls": TlsServer, "sentinel": SentinelSet, "cluster": Cluster}
