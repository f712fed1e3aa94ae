"""A rolling deploy: the first release, installed from git history, runs beside this code on one Redis."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from memstore import MemStore, Policy
from memstore._internal import SessionAdmin, StoreAdmin
from memstore.adapters import Translated
from memstore.testing import check_request
from support.commands import everything_stored
from support.messages import assert_tiled, chat, user
from support.storage import KEY
from support.turns import keys_holding, session_keys
from support.waiting import wait_until

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "4cc7db1"
TURNS = 40

AGENT = """
    import json, memstore
    from memstore.testing import check_request
    print(memstore.__file__)
    name, peer, turns = sys.argv[1], sys.argv[2], int(sys.argv[3])
    session = store.session("s", agent=name)
    labels = {"speaker": name, "meta": [name]} if hasattr(session, "entry") else {}
    session.mailbox.deliver()
    while len(session.mailbox.agents()) < 4:
        time.sleep(0.01)
    for number in range(turns):
        with session.turn(f"{name} asks {number}: {FILLER * 2}", key=f"{name} {number}", wait=120) as turn:
            turn.append(assistant(call(f"{name}{number}")), **labels)
            turn.add_result(f"{name}{number}", FILLER)
            context = turn.context(system="Be brief.")
            assert not check_request(dict(context)) and context.tokens <= 2000
            assert f"{name} asks {number}:" in dump(context)
            turn.append(assistant(f"{name} answers {number}"), **labels)
        session.mailbox.send(peer, f"{name} mails {number}")
        session.mailbox.deliver()
        if number % 10 == 5:
            session.redact(session.append(f"{name} tells a secret"))
"""


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    """The environment in which Python finds it first."""
    folder = tmp_path_factory.mktemp("first-release")
    archive = subprocess.run(
        ["git", "archive", "-o", folder / "it.tar", FIRST_RELEASE], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"needs the git history, with commit {FIRST_RELEASE}")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, folder / "it.tar"], check=True)
    return {"PYTHONPATH": os.pathsep.join([str(folder / "site"), str(ROOT / "tests")])}


def test_agents_and_workers_of_both_releases_share_a_session_and_lose_nothing(
    processes, sync_store, first_release
):
    session = sync_store.session("s", policy=Policy(context_tokens=2000, cooldown=0))
    session.pin("rule", "Never guess.")
    options = {"MEMSTORE_SUMMARIZER": "extractive", "MEMSTORE_CONCURRENCY": 2}
    old_worker = processes.worker(**options, **first_release).wait_for("started")
    peers = {"old1": "new1", "new1": "old2", "old2": "new2", "new2": "old1"}
    agents = {
        name: processes.agent(AGENT, name, peer, TURNS, **first_release if "old" in name else {})
        for name, peer in peers.items()
    }
    old_worker.wait_for("compacted")
    new_worker = processes.worker(**options).wait_for("started")
    for name, agent in agents.items():
        assert ("first-release" in agent.finish()) == ("old" in name)
    old_worker.terminate()
    old_worker.finish()
    session.append(*chat(20))
    new_worker.wait_for("compacted")
    wait_until(lambda: not session.status().lock_holder, "the last job")

    for name in peers:
        sync_store.session("s", agent=name).mailbox.deliver()
    entries = list(session.history())
    said = [entry.message["content"] for entry in entries if isinstance(entry.message["content"], str)]
    for name in peers:
        for verb in ("asks", "answers", "mails"):
            own = [text.partition(":")[0] for text in said if text.startswith(f"{name} {verb}")]
            assert own == [f"{name} {verb} {number}" for number in range(TURNS)]
    assert sum(entry.redacted for entry in entries) == 16 and session.search("secret") == []
    assert sum(entry.speaker == "new1" for entry in entries) == 2 * TURNS
    assert_tiled(session.summaries())
    assert [f for f in SessionAdmin(session).check() if f.level == "problem"] == []
    assert not check_request(dict(session.context()))

    reader = "import json; print(json.dumps([e.message for e in store.session('s').history()]))"
    assert json.loads(processes.agent(reader, **first_release).finish()) == [e.message for e in entries]


def test_what_the_first_release_redacts_or_deletes_leaves_nothing_new_behind(
    processes, sync_store, db, first_release
):
    session = sync_store.session("s", ttl=600)
    item = Translated(user("Hi"), {"format": "mine", "item": {}})
    session.append("Hello", item, speaker="Ada Secret", meta={"also": "Secret"})
    session.set_memo("Secret", session.status())
    processes.agent("for seq in 0, 1: store.session('s').redact(seq)", **first_release).finish()
    assert not keys_holding(db, "Secret")
    processes.agent("assert store.session('s').delete()", **first_release).finish()
    assert session_keys(db) <= {"ops"}


@pytest.mark.parametrize("storage", ["archived", "sealed"])
def test_the_first_release_refuses_what_is_archived_or_sealed_and_does_no_harm(
    processes, url, db, first_release, tmp_path, storage
):
    processes.agent("store.session('s', agent='a').append(*chat(20))", **first_release).finish()
    settings = {"encryption_keys": [KEY]} if storage == "sealed" else {"archive_url": tmp_path.as_uri()}
    with MemStore(url, **settings) as store:
        assert list(StoreAdmin(store).rekey()) if storage == "sealed" else store.session("s").archive()
        before = everything_stored(db)
        tries = """
            s = store.session("s", agent="a")
            for use in (lambda: s.append("Hi"), s.context, lambda: list(s.history()), lambda: s.redact(0),
                        lambda: s.rewind(0), s.delete, s.fork, lambda: s.compact("extractive"),
                        s.mailbox.receive):
                try:
                    use()
                except IncompatibleData:
                    print("refused")
        """
        assert processes.agent(tries, **first_release).finish().split() == ["refused"] * 9
        assert everything_stored(db) == before
        processes.worker("--burst", MEMSTORE_SUMMARIZER="extractive", **first_release).finish()
        assert [entry.message for entry in store.session("s").history()] == chat(20)
