import inspect
import re
from dataclasses import replace

import pytest

import memstore
from memstore import ConversationMemory, InvalidArgument, Policy, _settings
from memstore._settings import load_settings
from memstore.testing import fake_store
from support.messages import chat, stored


def test_arguments_come_before_variables_and_those_before_the_env_file(monkeypatch, tmp_path):
    (tmp_path / ".env").write_text(
        "MEMSTORE_PREFIX=file\nMEMSTORE_LOCK_TTL=1\nMEMSTORE_TURN_TTL=1\nOTHER=x\n"
    )
    monkeypatch.setenv("MEMSTORE_LOCK_TTL", "2")
    monkeypatch.setenv("MEMSTORE_TURN_TTL", "2")
    settings = load_settings(turn_ttl=3)
    assert (settings.prefix, settings.lock_ttl, settings.turn_ttl) == ("file", 2, 3)


def test_the_default_policy_comes_from_settings(monkeypatch):
    assert load_settings().default_policy() == Policy(context_tokens=50_000, compact_at_tokens=30_000)
    monkeypatch.setenv("MEMSTORE_DRY_RUN", "TRUE")
    assert load_settings(context_tokens=1000).default_policy() == Policy(context_tokens=1000, dry_run=True)
    assert load_settings(policy=Policy(ttl=5)).default_policy() == Policy(ttl=5)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"lock_tl": 5}, "no setting named 'lock_tl'"),
        ({"lock_ttl": 0}, "MEMSTORE_LOCK_TTL"),
        ({"prefix": "a{b}"}, "prefix"),
        ({"log_level": "loud"}, "'silent', 'error', 'info' or 'debug'"),
        ({"cooldown": -1}, "cooldown must be from 0"),
    ],
)
def test_a_bad_setting_is_named(given, problem):
    with pytest.raises(InvalidArgument, match=problem):
        load_settings(**given)


@pytest.mark.parametrize(
    "given",
    [
        {"context_tokens": 0},
        {"context_tokens": "9"},
        {"compact_at_tokens": 50_001},
        {"keep_recent": -1},
        {"max_retries": 1.5},
        {"max_messages": True},
        {"ttl": 0},
        {"idle_grace": float("nan")},
        {"enabled": "no"},
    ],
    ids=str,
)
def test_a_bad_policy_is_named(given):
    with pytest.raises(InvalidArgument, match=next(iter(given))):
        Policy(**given)


def test_a_fake_store_needs_no_server():
    session = fake_store().session("s")
    session.append(*chat(10))
    assert (session.compact().outcome, stored(session)) == ("compacted", chat(10))
    assert list(fake_store().sessions()) == []


@pytest.mark.parametrize("name", ["MemStore", "Session", "Turn", "Mailbox"])
def test_the_two_apis_have_the_same_documented_methods(name):
    def methods(cls):
        found = inspect.getmembers(cls, inspect.isroutine)
        return {
            n: (inspect.signature(m).parameters, bool(m.__doc__)) for n, m in found if not n.startswith("_")
        }

    blocking = methods(getattr(memstore, name))
    assert blocking == methods(getattr(memstore, f"Async{name}"))
    assert all(doc for _, doc in blocking.values())


@pytest.mark.parametrize("budget", [200_000, 8_000])
def test_a_threshold_that_nobody_chose_follows_the_budget(budget):
    expected = Policy(keep_recent=2, context_tokens=budget)
    assert load_settings(policy=Policy(keep_recent=2), context_tokens=budget).default_policy() == expected
    assert replace(Policy(keep_recent=2), context_tokens=budget) == expected
    assert replace(Policy(compact_at_tokens=3000), context_tokens=budget).compact_at_tokens == 3000

    session = fake_store().session(policy=Policy(keep_recent=2))
    session.append("Hi")
    assert replace(session.status().policy, context_tokens=budget) == expected


def test_conversation_memory_keeps_its_store_s_ttl():
    memory = ConversationMemory(store=fake_store(ttl=3600), summarizer="extractive")
    memory.add("user", "Hi")
    assert memory.session.status().policy.ttl == 3600


def test_a_policy_that_ends_an_expiry_is_logged(caplog):
    store = fake_store(ttl=3600)
    store.session("s").append("Hi")
    store.session("s", policy=Policy(context_tokens=8000)).append("Hi")
    assert "no longer expires" in caplog.text


@pytest.mark.parametrize(
    "saved",
    [
        b"MEMSTORE_LOCK_TL=hunter2\n",
        b"\xef\xbb\xbfMEMSTORE_LOCK_TL=hunter2\r\n",
        b"\nexport memstore_lock_tl = 'hunter2'",
    ],
)
def test_a_misspelt_name_is_logged_once_without_its_value(monkeypatch, tmp_path, caplog, saved):
    monkeypatch.setattr(_settings, "_reported", set())
    (tmp_path / ".env").write_bytes(saved)
    monkeypatch.setenv("MEMSTORE_CONTEXT_TOKEN", "hunter2")
    for name in ("MEMSTORE_SERVICE_HOST", "MEMSTORE_REDIS_PORT_6379_TCP", "MEMSTORE_PORT"):  # Kubernetes's.
        monkeypatch.setenv(name, "tcp://127.0.0.1:1")
    load_settings(), load_settings()
    assert [re.search(r"rename it to (\w+)", line)[1] for line in caplog.messages] == [
        "MEMSTORE_LOCK_TTL",
        "MEMSTORE_CONTEXT_TOKENS",
    ]
    assert "hunter2" not in caplog.text
