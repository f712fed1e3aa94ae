"""Each finding is provoked, and none appears without cause."""

import json
import random
import re
import shlex
import threading
from pathlib import Path

import pytest
import redis

from memstore import MemStore, Policy
from memstore._admin.check_log import LogCheck
from memstore._admin.check_server import judge_server
from support.commands import cli_fixture, everything_stored  # noqa: F401
from support.messages import assistant, call, chat, result, stored, user
from support.servers import RedisServer, free_port
from support.waiting import wait_until

SMALL = Policy(context_tokens=4000)
STATE, MESSAGES, SUMMARIES, RUNS = (
    f"memstore:{{s}}:{n}" for n in ("state", "messages", "summaries", "retractions")
)


@pytest.fixture
def doctor(cli, monkeypatch):
    """Gives the exit code, and the findings by their check."""
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-key")

    def run(*arguments):
        ran = cli("doctor", *arguments, "--json")
        assert all(bool(line["fix"]) == (line["level"] != "ok") for line in ran.lines)
        assert not re.search("hunter2|not-a-key", ran.out + ran.err)
        return ran.code, {line["check"]: line for line in ran.lines}

    return run


def of_sessions(findings):
    return {check: finding["message"] for check, finding in findings.items() if finding["session"]}


def advised(finding):
    """The arguments of the last command in its fix."""
    return shlex.split(re.findall("`memstore (.*?)`", finding["fix"])[-1])


def summarise(request):
    return "Crates were moved."


@pytest.fixture
def used(sync_store):
    """Two checkpoints, a retraction inside them and one after, and a redaction."""
    session = sync_store.session("s")
    session.append(*chat(5))
    session.rewind(8)
    session.redact(1)
    for start in (10, 20):
        session.append(*chat(10, start))
        assert session.compact(summarise)
    session.rewind(48)
    session.append(assistant(call("c")), user(result("c")), "Thanks.")
    return session


def edit(key, index, **fields):
    return lambda db: db.lset(key, index, json.dumps(json.loads(db.lindex(key, index)) | fields))


def run_of(start, end, score=None):
    return lambda db: db.zadd(
        RUNS, {json.dumps({"start": start, "end": end}): start if score is None else score}
    )


def off_by_one(field):
    return lambda db: db.hincrby(STATE, field, 1), "state", f"{field}="


FIGURES = "count last prompt tokens retracted retracted_tokens folded folded_tokens summary_tokens"
DAMAGE = {
    "seq": (edit(MESSAGES, 7, seq=8), "entries", "index 7 has seq 8"),
    "not json": (lambda db: db.lset(MESSAGES, 30, "{"), "entries", "item 30"),
    "total": (edit(MESSAGES, 7, total=1), "totals", "message 7"),
    "prompt chain": (edit(MESSAGES, 7, prompt=4), "prompt-chain", "which is 6"),
    "prompt chain to a result": (edit(MESSAGES, 52, prompt=51), "prompt-chain", "message 52"),
    **{field: off_by_one(field) for field in FIGURES.split()},
    "log evicted": (lambda db: db.delete(MESSAGES), "state", "count=53"),
    "state evicted": (lambda db: db.delete(STATE), "state", "no state"),
    "state garbled": (lambda db: db.hset(STATE, "tokens", "many"), "state", "tokens field"),
    "state incomplete": (lambda db: db.hdel(STATE, "created"), "state", "created field"),
    "summaries evicted": (lambda db: db.delete(SUMMARIES), "state", "folded="),
    "retractions evicted": (lambda db: db.delete(RUNS), "checkpoints", "does not match"),
    "gap": (edit(SUMMARIES, 1, start=30), "checkpoints", "should start at"),
    "first missing": (lambda db: db.lpop(SUMMARIES), "checkpoints", "should start at 0"),
    "past the log": (edit(SUMMARIES, 1, end=99), "checkpoints", "not within"),
    "wrong sum": (edit(SUMMARIES, 0, folded_tokens=1), "checkpoints", "does not match"),
    "not a checkpoint": (lambda db: db.lset(SUMMARIES, 0, "[]"), "checkpoints", "item 0"),
    "touching runs": (run_of(50, 51), "retractions", "touches"),
    "run past the log": (run_of(52, 60), "retractions", "not within"),
    "misplaced run": (run_of(51, 52, score=70), "retractions", "not scored"),
    "not a run": (lambda db: db.zadd(RUNS, {"x": 99}), "retractions", "item 2"),
    "type": (lambda db: db.set("memstore:{s}:pins", "x"), "key-types", "pins key is a string"),
    "state type": (lambda db: db.set(STATE, "x"), "key-types", "state key is a string"),
    "mailbox type": (
        lambda db: (db.hset("memstore:{s}:agents", "a", "joined"), db.set("memstore:{s}:mail:a", "x")),
        "key-types",
        "mail:a key",
    ),
    "format": (lambda db: db.hset(STATE, "format", 2), "format", "'2'"),
    "policy": (lambda db: db.hset(STATE, "policy.context_tokens", "-1"), "policy", "not valid"),
}


@pytest.mark.parametrize(("damage", "check", "words"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_found(doctor, used, db, damage, check, words):
    damage(db)
    code, findings = doctor()
    assert (code, findings[check]["level"], findings[check]["session"]) == (7, "problem", "s")
    assert words in findings[check]["message"] and "sessions" not in findings


@pytest.mark.parametrize(
    ("damage", "check", "policy"),
    [
        (["SET", "turn", "someone"], "leases", Policy()),
        (["SET", "lock", "someone"], "leases", Policy()),
        (["EXPIRE", "messages", 600], "expiry", Policy()),
        (["EXPIRE", "state", 600], "expiry", Policy()),
        (["PERSIST", "messages"], "expiry", Policy(ttl=600)),
        (["EXPIRE", "messages", 300], "expiry", Policy(ttl=600)),
        (["SET", "dead", "x"], "key-types", Policy()),
        (["XADD", "dead", "*", "id", "1-0"], "dead-letters", Policy()),
        (["HSET", "state", "has_keys", 1], "missing-key", Policy()),
        (["HSET", "state", "policy.keep_recent", "many"], "policy", Policy()),
    ],
    ids=lambda value: "" if isinstance(value, Policy) else str(value),
)
def test_the_command_in_a_fix_mends_it(doctor, cli, sync_store, db, damage, check, policy):
    session = sync_store.session("-it's $(odd) {id}", policy=policy)
    session.append("hi")
    db.execute_command(damage[0], session._handle.keys[damage[1]], *damage[2:])
    name, *rest = advised(doctor()[1][check])
    if name != "policy":
        before = everything_stored(db)
        cli(name, *rest).refused(2, "--yes")
        assert everything_stored(db) == before
    assert cli(name, *["--yes"] * (name != "policy"), *rest).code == 0
    assert of_sessions(doctor()[1]) == {}
    assert stored(session) == [user("hi")]


@pytest.mark.parametrize("key", ["memstore:sessions", "memstore:due"])
def test_repair_moves_aside_what_is_in_a_shared_key_and_lists_a_session_again(
    doctor, cli, sync_store, db, key
):
    sync_store.session("s", policy=SMALL).append(*chat(30))
    db.set(key, "another program's")
    assert cli(*advised(doctor()[1]["key-types"]), "--yes", "--json").json["check"] == "key-types"
    assert [db.get(moved) for moved in db.scan_iter("memstore:misplaced:*")] == ["another program's"]
    assert cli(*advised(doctor()[1]["hints"]), "--yes").code == 0
    assert of_sessions(doctor()[1]) == {}
    assert "nothing to repair" in cli("repair", "s").err


def test_a_damaged_log_is_left_by_repair_and_saved_as_doctor_advises(doctor, cli, sync_store, db):
    messages = chat(3)
    sync_store.session("s").append(*messages)
    db.lset(MESSAGES, 5, "{")
    db.delete(STATE)
    cli("repair", "s").refused(7, "a log and no state")
    assert "`memstore export --salvage s | memstore import -`" in doctor()[1]["state"]["fix"]
    saved = cli("export", "--salvage", "s")
    assert "left out 1 entry" in saved.err
    assert (
        stored(sync_store.session(cli("import", "-", "--json", stdin=saved.out).json["id"])) == messages[:5]
    )
    cli("export", "--salvage", "nowhere").refused(3, "no messages")


@pytest.mark.parametrize("key", ["memstore:sessions", "memstore:due"])
def test_a_lost_hint_is_found_and_a_write_restores_it(doctor, sync_store, db, key):
    session = sync_store.session("s", policy=SMALL)
    session.append(*chat(30))
    db.zrem(key, "s")
    assert doctor()[1]["hints"]["level"] == "warning"
    session.append("hi")
    assert of_sessions(doctor()[1]) == {}
    db.set(key, "x")
    code, findings = doctor()
    assert code == 7 and key in findings["key-types"]["message"]


def test_a_failed_compaction_is_found(doctor, used):
    used.append(*chat(10))
    assert used.compact(lambda request: 1 / 0).error
    assert "memstore status s" in doctor()[1]["compaction"]["fix"]


@pytest.mark.parametrize("seed", range(3))
def test_no_false_alarm_whatever_was_done(doctor, sync_store, seed):
    dice = random.Random(seed)
    policy = Policy(context_tokens=3000, keep_recent=2, ttl=dice.choice([None, 600]))
    sessions = [sync_store.session("s", agent="lead", policy=policy)]
    sessions[0].append({"role": "system", "content": "Be brief."}, " ", "Hello")
    sessions[0].redact(1)  # Its tombstone reads as a prompt, which it was not.
    for step in range(150):
        session = dice.choice(sessions)
        seq = max(0, session.status().messages - 1 - dice.randrange(8))
        match dice.randrange(10):
            case 0:
                session.rewind(seq)
            case 1:
                session.redact(seq)
            case 2:
                sessions.append(session.fork(seq + 1))
            case 3:
                session.compact(summarise)
            case 4:
                with session.turn("Try this.") as turn:
                    session.append(user(" "))
                    turn.append(assistant(call(f"c{step}")))
                    turn.add_result(f"c{step}", "done")
                    turn.rollback()
            case 5:
                session.mailbox.send(dice.choice(["lead", "critic"]), "news")
                session.mailbox.deliver()
            case _:
                session.append(*chat(dice.randint(1, 6), step, filler=8))
    sync_store.session("only a pin").pin("rule", "Be brief.")
    sessions[0].fork(0)
    code, findings = doctor()
    findings.pop("compaction", None)  # Some ranges were too small for any summary.
    assert (code, of_sessions(findings)) == (0, {})
    assert findings["sessions"]["message"] == f"{len(sessions) + 2} of {len(sessions) + 2} are sound"


def test_no_false_alarm_on_an_imported_session(doctor, cli, used):
    assert cli("export", "s", "-o", "s.jsonl").code == cli("import", "s.jsonl", "--session", "copy").code == 0
    assert doctor()[1]["sessions"]["message"] == "2 of 2 are sound"


def test_no_false_alarm_while_a_session_is_written(doctor, used):
    stop, rounds = threading.Event(), []

    def write():
        while not stop.is_set():
            with used.turn("Again.") as turn:
                last = turn.append(*chat(8))
            used.compact(summarise)
            used.rewind(last - 9) if len(rounds) % 3 else used.redact(last - 12)
            rounds.append(last)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        while len(rounds) < 30 and writer.is_alive():
            assert of_sessions(doctor()[1]).keys() <= {"unchecked"}
    finally:
        stop.set()
        writer.join()
    assert len(rounds) >= 30


@pytest.mark.parametrize(("changes", "expected"), [(1, set()), (3, {"unchecked"})])
def test_an_undo_during_the_check_is_not_damage(doctor, used, monkeypatch, changes, expected):
    check, left = LogCheck.run, [changes]

    def undone_meanwhile(self):
        if left[0]:
            left[0] -= 1
            used.rewind(10 + left[0])
        return check(self)

    monkeypatch.setattr(LogCheck, "run", undone_meanwhile)
    assert of_sessions(doctor()[1]).keys() == expected


def test_which_sessions_are_checked(doctor, cli, used, sync_store, db):
    for number in range(25):
        sync_store.session(f"bad{number}").append("hi")
        db.hincrby(f"memstore:{{bad{number}}}:state", "tokens", 1)
    assert doctor("s")[0] == doctor("--quick")[0] == 0
    assert doctor("s", "bad3")[0] == 7 and doctor("nowhere")[0] == 3
    text = cli("doctor").out
    assert text.count("problem  state") == 20 and "25 problems" in text and "5 more" in text


def test_workers_and_backlog(doctor, sync_store, db, processes):
    code, findings = doctor()
    assert (code, findings["workers"]["level"], findings["backlog"]["level"]) == (0, "warning", "ok")
    assert doctor("--strict")[0] == 7
    sync_store.session("s", policy=SMALL).append(*chat(30))
    db.zincrby("memstore:due", -100, "s")
    code, findings = doctor()
    assert (code, findings["backlog"]["level"]) == (7, "problem") and "'s'" in findings["backlog"]["message"]

    Path("held.py").write_text("import threading\ndef summarise(request):\n    threading.Event().wait()\n")
    processes.worker("--concurrency", 1, "--summarizer", "held:summarise")
    wait_until(lambda: sync_store.session("s").status().lock_holder, "the only thread to be busy")
    db.zadd("memstore:due", {"waiting": 1})
    findings = doctor()[1]
    assert (findings["workers"]["level"], findings["backlog"]["level"]) == ("ok", "warning")


@pytest.fixture
def own(tmp_path, monkeypatch, doctor):
    """A client of a server that is set up as it should be, for one test to spoil."""
    options = ("--appendonly", "yes", "--requirepass", "hunter2")
    with RedisServer(tmp_path, *options) as server:
        url = server.url.replace("//", "//:hunter2@")
        monkeypatch.setenv("MEMSTORE_REDIS_URL", url)
        with redis.Redis.from_url(url) as client:
            yield client


def levels(findings):
    return {check: f["level"] for check, f in findings.items() if f["level"] != "ok" and check != "workers"}


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (["appendfsync", "always"], {}),
        (["appendfsync", "no"], {"persistence": "warning"}),
        (["appendonly", "no"], {"persistence": "warning"}),
        (["maxmemory-policy", "volatile-lru"], {"eviction": "problem"}),
        (["maxmemory", 1], {"memory": "problem"}),
    ],
    ids=str,
)
def test_server_settings(doctor, own, setting, expected):
    with MemStore() as store:
        store.session("s").append("hi")
    own.config_set(*setting)
    code, findings = doctor()
    assert (code, levels(findings)) == (7 if "problem" in expected.values() else 0, expected)
    assert findings["sessions"]["message"] == "1 of 1 are sound"


def test_nearly_full_and_past_evictions(doctor, own):
    own.config_set("appendonly", "no")
    own.setrange("ballast", 30 * 2**20, "x")
    own.config_set("maxmemory", int(own.info()["used_memory"] / 0.92))
    assert levels(doctor()[1])["memory"] == "warning"
    own.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", 10 * 2**20)
    wait_until(lambda: not own.exists("ballast"), "the eviction")
    own.config_set("maxmemory-policy", "noeviction")
    assert levels(doctor()[1])["eviction"] == "warning"


def test_a_disk_that_cannot_be_written(doctor, own, tmp_path):
    (tmp_path / "dump.rdb").mkdir()
    own.bgsave()
    wait_until(lambda: own.info()["rdb_last_bgsave_status"] == "err", "the save to fail")
    assert levels(doctor()[1]) == {"persistence": "problem"}
    own.config_set("save", "3600 1")  # Now it refuses writes, and PING too.
    assert levels(doctor()[1]) == {"persistence": "problem"}


def test_a_replica(doctor, own, redis_server):
    own.replicaof("127.0.0.1", redis_server.port)
    assert "replica" in doctor()[1]["server"]["message"]


def test_where_config_info_or_scripts_are_forbidden(doctor, own):
    own.execute_command("ACL", "SETUSER", "default", "-config", "+config|set")
    findings = doctor()[1]
    assert levels(findings) == {} and "CONFIG is not allowed" in findings["persistence"]["message"]
    own.config_set("appendonly", "no", "maxmemory-policy", "allkeys-lru")
    assert levels(doctor()[1]) == {"persistence": "warning", "eviction": "problem"}
    own.execute_command("ACL", "SETUSER", "default", "-info")
    assert levels(doctor()[1]) == {"server": "warning"}
    own.execute_command("ACL", "SETUSER", "default", "-@scripting")
    assert doctor()[0] == 4


@pytest.mark.parametrize(
    ("said", "level", "words"),
    [
        ({"redis_version": "6.2.14"}, "problem", "Redis 6.2.14 at here is too old"),
        ({"redis_version": "10.0.0"}, "ok", "Redis 10.0.0"),
        ({"redis_version": "7.2.4", "valkey_version": "9.1.0"}, "ok", "Valkey 9.1.0"),
        ({"cluster_enabled": 1}, "problem", "Cluster"),
    ],
    ids=str,
)
def test_other_servers(db, said, level, words):
    finding = judge_server({name: v for name, v in db.info().items() if "valkey" not in name} | said, "here")
    assert finding.level == level and words in finding.message


def test_a_server_that_cannot_be_used(doctor, own, monkeypatch):
    port = own.get_connection_kwargs()["port"]
    for url, code, check, words in (
        (f"redis://:hunter2x@127.0.0.1:{port}", 4, "connection", "refused the login"),
        (f"redis://:hunter2@127.0.0.1:{free_port()}", 4, "connection", "cannot be used"),
        (f"redis://:hunter2/x@127.0.0.1:{port}", 7, "settings", "not valid"),
    ):
        monkeypatch.setenv("MEMSTORE_REDIS_URL", url)
        got, findings = doctor()
        assert got == code and words in findings[check]["message"] and "credentials" in findings
    monkeypatch.setenv("MEMSTORE_LOCK_TTL", "hunter2")
    assert "MEMSTORE_LOCK_TTL" in doctor()[1]["settings"]["message"]


def test_credentials_are_looked_for_and_not_tried(doctor, model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.env["ANTHROPIC_BASE_URL"])
    assert doctor()[1]["credentials"]["level"] == "ok" and not model.requests and not model.refusals
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert doctor()[1]["credentials"]["level"] == "warning"
    monkeypatch.setenv("MEMSTORE_SUMMARIZER", "extractive")
    assert [doctor()[1][check]["level"] for check in ("credentials", "summarizer")] == ["ok", "ok"]
    Path("exploding.py").write_text("raise KeyError('hunter2')")
    for name, words in (("nowhere:summarise", "cannot be imported"), ("exploding:summarise", "KeyError")):
        monkeypatch.setenv("MEMSTORE_SUMMARIZER", name)
        code, findings = doctor()
        assert code == 7 and words in findings["summarizer"]["message"]
