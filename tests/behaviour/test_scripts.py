"""How a script is loaded, and what it does with a session in a later format."""

import inspect
import re

import pytest

from memstore import IncompatibleData, MemStoreError, Unavailable
from memstore._redis import loader, scripts
from memstore._redis.stubs import OPTIONS
from support.messages import stored, user

STUBS = {
    name: stub
    for name, stub in vars(scripts).items()
    if inspect.isfunction(stub) and hasattr(stub, "contract")
}


def test_each_script_has_a_stub_whose_keywords_are_its_arguments():
    folder = loader.files("memstore._redis") / "lua"
    paths = {
        f"{path.parent.name}/{path.name}" for path in folder.glob("*/*.lua") if path.parent.name != "include"
    }
    assert paths == {stub.contract.path for stub in STUBS.values()}
    for name, stub in STUBS.items():
        source = loader.load_script(stub.contract.path).source.decode()
        given = {p.name for p in inspect.signature(stub).parameters.values() if p.kind == p.KEYWORD_ONLY}
        own, common = (set(re.findall(rf"\b{table}\.(\w+)", source)) for table in ("A", "CALL"))
        assert (name, own) == (name, given - set(OPTIONS) - (common - own))
        assert common <= loader.CALL_FIELDS.keys()
    assert [path.name for path in folder.glob("include/*.lua") if re.search(r"\bA\.", path.read_text())] == []


@pytest.mark.parametrize("mistake", ["local x = nothing.at_all", "local = 1", "redis.call('HGETT', K.state)"])
def test_a_mistake_in_a_script_is_reported_with_its_file_and_line(sync_store, monkeypatch, mistake):
    read, text = loader.read_file, loader.read_file("sessions/status.lua")
    before, _, last = text.rstrip().rpartition("\nreturn")
    broken = f"{before}\n{mistake}\nreturn{last}"
    monkeypatch.setattr(
        loader, "read_file", lambda path: broken if path == "sessions/status.lua" else read(path)
    )
    session = sync_store.session("s")
    session.append("Hello")
    loader.load_script.cache_clear()
    try:
        with pytest.raises(
            MemStoreError, match=f"lua/sessions/status.lua:{before.count(chr(10)) + 2} "
        ) as caught:
            session.status()
    finally:
        loader.load_script.cache_clear()
    assert not isinstance(caught.value, Unavailable)


@pytest.mark.parametrize("broken", ["return {'ok'}", "redis.call('EXISTS', K.due) return {'okay'}"])
def test_a_script_with_no_key_or_an_unknown_answer_is_named(sync_store, monkeypatch, broken):
    read = loader.read_file
    monkeypatch.setattr(
        loader, "read_file", lambda path: broken if path == "sessions/status.lua" else read(path)
    )
    loader.load_script.cache_clear()
    try:
        with pytest.raises(MemStoreError, match=r"lua/sessions/status\.lua"):
            sync_store.session("s").status()
    finally:
        loader.load_script.cache_clear()


def test_a_feature_that_this_release_does_not_know_is_refused_by_every_call(store, db):
    session = store.session("s", agent="a")
    session.append("Hello")
    session.context()
    db.hset("memstore:{s}:state", mapping={"format": 2, "features": "bulk teleport"})
    before = {key: db.dump(key) for key in db.scan_iter("memstore:{s}:*")}
    calls = [
        session.context,
        session.status,
        session.delete,
        session.fork,
        session.pins,
        session.mailbox.receive,
    ]
    calls += [lambda: session.append("More"), lambda: session.redact(0), lambda: session.configure(ttl=1)]
    for call in calls:
        with pytest.raises(IncompatibleData, match="teleport"):
            call()
    assert {key: db.dump(key) for key in db.scan_iter("memstore:{s}:*")} == before
    db.hset("memstore:{s}:state", "features", "bulk")
    assert stored(session) == [user("Hello")]
