"""Checks of the Redis server and of the workers. Nothing is written or reconfigured."""

from collections.abc import Iterator
from typing import Any

from memstore._admin.findings import Finding
from memstore._admin.overview import Overview
from memstore._errors import Unavailable
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.scripts import Pause
from memstore._sessions.handle import Backend, Handle

_NEARLY_FULL = 0.85
_LONG_WAIT = 60  # Seconds for which a session may be due before it is worth a word.
_SET = "in redis.conf, or in your provider's settings"


def _ask(backend: Backend, node: int, *command: str) -> Op[dict[str, Any] | None]:
    """None if the server will not say: hosted ones often forbid CONFIG, and an ACL may forbid INFO."""
    try:
        answer = yield from backend.redis.send_to_primary(node, command)
    except Unavailable:
        return None
    return answer and {_text(name): _text(value) for name, value in answer.items()}


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def check_server(backend: Backend, *, config: bool = True) -> Op[list[Finding]]:
    """Raises `Unavailable` if it cannot be reached. Without `config`, CONFIG GET is not tried."""
    yield from scripts.clock(Handle(backend, "any"))  # A server that cannot save refuses PING.
    info = yield from _ask(backend, 0, "INFO")
    if info is None:
        return [
            Finding(
                "warning",
                "server",
                f"Redis at {backend.redis.address} refuses INFO, so its version, eviction, persistence "
                "and memory are unknown",
                "allow it with `ACL SETUSER NAME +info`, or run doctor as a user who has it",
            )
        ]
    findings: list[Finding] = []
    node = 0
    while info:
        fsync = (yield from _ask(backend, node, "CONFIG GET", "appendfsync")) if config else None
        findings += [
            judge_server(info, backend.redis.address, sharded=backend.redis.sharded),
            _eviction(info),
            _persistence(info, (fsync or {}).get("appendfsync")),
            _memory(info),
            *_replicas(info, backend.settings.min_replicas),
        ]
        node += 1
        info = yield from _ask(backend, node, "INFO")
    if backend.redis.sharded and not backend.settings.queue_url:
        said = (
            "RQ cannot run on a sharded Redis and no other is set for it, so workers cannot start or be seen"
        )
        findings.append(Finding("warning", "queue", said, "set MEMSTORE_QUEUE_URL to a single Redis"))
    return list(dict.fromkeys(findings))  # A Cluster's primaries are mostly alike.


def judge_server(info: dict[str, Any], address: str, *, sharded: bool = False) -> Finding:
    version = str(info.get("redis_version", 0))
    name = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {version}"
    where = f"{name} at {address}"
    if int(version.partition(".")[0]) < 7:
        return Finding("problem", "server", f"{where} is too old", "upgrade to Redis 7 or later, or Valkey")
    if info.get("cluster_enabled") and not sharded:
        return Finding("problem", "server", f"{where} is a Cluster node", "use a redis+cluster:// URL")
    if info.get("role", "master") != "master":
        fix = "point MEMSTORE_REDIS_URL at the primary"
        return Finding("problem", "server", f"{where} is a replica, which takes no writes", fix)
    return Finding("ok", "server", where)


def _replicas(info: dict[str, Any], needed: int) -> Iterator[Finding]:
    connected = info.get("connected_slaves", 0)
    said = f"replicas connected: {connected}; writes wait for {needed}"
    if connected < needed:
        yield Finding("problem", "replicas", said, "bring the replicas back, or lower MEMSTORE_MIN_REPLICAS")
    elif connected:
        yield Finding("ok", "replicas", said + ", so a failover can lose the newest" * (connected > needed))


def _eviction(info: dict[str, Any]) -> Finding:
    policy, evicted = info.get("maxmemory_policy", "unknown"), info.get("evicted_keys", 0)
    if policy != "noeviction":
        said = f"maxmemory-policy is {policy}, so a full server silently drops histories or locks"
        fix = f"set `maxmemory-policy noeviction` {_SET}"
        return Finding(
            "problem", "eviction", said + f"; keys dropped so far: {evicted:,}" * bool(evicted), fix
        )
    if evicted:
        said = f"nothing is evicted now, but an earlier policy dropped keys: {evicted:,}"
        fix = "restore any missing sessions from a backup; `redis-cli CONFIG RESETSTAT` clears the count"
        return Finding("warning", "eviction", said, fix)
    return Finding("ok", "eviction", "nothing is evicted")


def _persistence(info: dict[str, Any], fsync: str | None) -> Finding:
    for field in ("aof_last_write_status", "aof_last_bgrewrite_status", "rdb_last_bgsave_status"):
        if info.get(field, "ok") != "ok":
            said = f"the server could not write to its disk ({field}), and may refuse writes"
            fix = "check the free space and permissions of its `dir`; its log has the cause"
            return Finding("problem", "persistence", said, fix)
    if not info.get("aof_enabled"):
        said = "the append-only file is off, so a crash loses everything since the last snapshot, if any"
        fix = f"run `redis-cli CONFIG SET appendonly yes`, and then set `appendonly yes` {_SET}"
        return Finding("warning", "persistence", said, fix)
    if fsync == "no":
        said = "appendfsync is no, so a power cut can lose about the last 30 s of writes"
        return Finding("warning", "persistence", said, f"set `appendfsync everysec` or `always` {_SET}")
    synced = {
        "always": "synced at every write",
        "everysec": "synced every second",
        None: "how often it is synced is unknown, as CONFIG is not allowed",
    }
    return Finding("ok", "persistence", f"append-only file on; {synced.get(fsync, fsync)}")


def _memory(info: dict[str, Any]) -> Finding:
    used = info.get("used_memory", 0) - info.get("mem_not_counted_for_evict", 0)
    limit = info.get("maxmemory") or info.get("total_system_memory")
    said = f"{used / 2**20:,.1f} MiB used"
    if limit:
        said += f" of {limit / 2**20:,.1f} MiB ({'maxmemory' if info.get('maxmemory') else 'the machine'})"
    if not limit or used < _NEARLY_FULL * limit:
        return Finding("ok", "memory", said)
    fix = "give Redis more (maxmemory), delete sessions, or let idle ones expire with the policy's ttl"
    if used >= limit:
        return Finding("problem", "memory", f"{said}: it is full", fix)
    return Finding("warning", "memory", f"{said}: it is nearly full", fix)


def judge_workers(seen: Overview) -> Iterator[Finding]:
    alive = [worker for worker in seen.workers if worker.alive]
    start = "run `memstore worker`, with the same MEMSTORE_REDIS_URL and MEMSTORE_PREFIX as the agents"
    if alive:
        threads, busy = sum(worker.threads for worker in alive), sum(worker.busy for worker in alive)
        yield Finding("ok", "workers", f"{len(alive)} running, with {busy} of {threads} threads busy")
    else:
        said = "none is running, so sessions are compacted only by `memstore chat` or on request"
        yield Finding("warning", "workers", said, start)
    for worker in seen.workers:
        if not worker.alive:
            said = f"{worker.host}:{worker.pid} has been silent for {worker.silent_seconds:.0f} s"
            fix = "start it again if it was killed; if it is running, check its log and its clock"
            yield Finding("warning", "workers", said, fix)
        elif worker.trouble:
            said = f"the RQ worker {worker.host}:{worker.pid} cannot compact: {worker.trouble}"
            yield Finding("problem", "workers", said, "correct its environment, and restart it")
    held = list(_holds(seen, has_workers=bool(alive)))
    yield from held

    said = f"sessions due: {seen.due:,}"
    if seen.due:
        said += f"; {seen.oldest_due!r} has waited longest, {seen.oldest_due_seconds:,.0f} s"
    if seen.oldest_due_seconds < _LONG_WAIT:
        yield Finding("ok", "backlog", said)
    elif alive and held:
        yield Finding("warning", "backlog", said, held[0].fix)
    elif alive:
        yield Finding("warning", "backlog", said, "add workers, or raise their --concurrency")
    else:
        yield Finding("problem", "backlog", said, start)


def _holds(seen: Overview, *, has_workers: bool) -> Iterator[Finding]:
    """What keeps workers that are running from their work."""
    if has_workers and not seen.dispatching:
        said = "RQ's own workers are running, but nothing enqueues jobs for them"
        level: Any = "problem" if seen.oldest_due_seconds >= _LONG_WAIT else "warning"
        yield Finding(level, "dispatcher", said, "run `memstore dispatch` beside them")
    if seen.suspended:
        yield Finding(
            "warning", "suspended", "`rq suspend` is in force, so workers take no jobs", "run `rq resume`"
        )
    for pause in seen.pauses:
        if pause.recovering:
            continue
        said = f"{describe_pause(pause)}: {pause.reason}"
        if pause.kind == "spend_limit":
            fix = "raise the limit, or add credit, in the provider's console; workers try again by themselves"
            yield Finding("problem", "spend-limit", said, fix)
        elif pause.kind == "rate_limit":
            fix = "workers come back by themselves; if it recurs, raise the limit or lower --concurrency"
            yield Finding("warning", "rate-limit", said, fix)
        else:
            fix = "check the model's address and its provider's status; workers come back by themselves"
            yield Finding("warning", "model", said, fix)


def describe_pause(pause: Pause) -> str:
    cause = {"rate_limit": "a rate limit", "spend_limit": "a spend limit"}.get(pause.kind, "an outage")
    if pause.recovering:
        return f"workers on {pause.scope} are coming back after {cause}"
    wait = f"for {pause.seconds_left:,.0f} s more" if pause.seconds_left else "until a call is answered"
    return f"{cause} pauses the workers on {pause.scope} {wait}"
