import re

import pytest

from memstore import InvalidArgument, InvalidMessage, TranscriptManager
from support.messages import assistant, call, user


@pytest.fixture
def manager():
    return TranscriptManager()


def test_a_snapshot_is_private_readable_json_lines(manager):
    messages = [user("Привет\u2028世界"), assistant(call("t1"))]
    path = manager.save(messages, "my_chat_1")
    assert re.fullmatch(r"\.transcripts/my_chat_1_\d{8}T\d{12}Z\.jsonl", str(path))
    assert "Привет" in path.read_text(encoding="utf-8")
    assert path.stat().st_mode & 0o077 == 0
    assert manager.load(path) == manager.resume("my_chat_1") == manager.resume() == messages


def test_sessions_are_listed_once_each_newest_first(manager):
    for number, session_id in enumerate(["a", "a_b", "z", "a"]):
        manager.save([f"m{number}"], session_id)
    for stray in ("notes.jsonl", "x_99999999T999999999999Z.jsonl"):
        (manager.directory / stray).write_text("not ours")
    assert [saved.session_id for saved in manager.list_sessions()] == ["a", "z", "a_b"]
    assert manager.load(manager.get_latest_session()) == manager.resume("a") == [user("m3")]
    assert manager.resume("a_b") == [user("m1")]


def test_nothing_saved(manager):
    assert (manager.list_sessions(), manager.get_latest_session()) == ([], None)
    with pytest.raises(FileNotFoundError, match=r"^No saved transcripts found\.$"):
        manager.resume()
    assert not manager.directory.exists()
    manager.save([], "abc")
    assert manager.resume("abc") == []
    for other in ("a", "*", ""):
        with pytest.raises(FileNotFoundError):
            manager.resume(other)


def test_no_id_leaves_the_folder_or_meets_another(manager, tmp_path):
    ids = ["../up", "..", str(tmp_path / "absolute"), "a/b", "a%2Fb", "a\\b", "-rf", "[a]*", "чат 1"]
    for session_id in ids:
        assert manager.save([session_id], session_id).parent == manager.directory
    assert [path.name for path in tmp_path.iterdir()] == [".transcripts"]
    assert [manager.resume(session_id) for session_id in ids] == [[user(session_id)] for session_id in ids]
    with pytest.raises(InvalidArgument, match="too long"):
        manager.save([], "я" * 200)


def test_a_failed_save_leaves_only_the_earlier_snapshot():
    manager = TranscriptManager(keep=1)
    first = manager.save(["one"], "s")
    with pytest.raises(InvalidMessage, match="message 2"):
        manager.save(["two", {"role": "wizard"}], "s")
    assert list(manager.directory.iterdir()) == [first]


def test_keep_removes_only_that_sessions_older_snapshots():
    manager = TranscriptManager(keep=2)
    other = manager.save(["other"], "s_1")
    paths = [manager.save([f"m{number}"], "s") for number in range(4)]
    assert set(manager.directory.iterdir()) == {other, *paths[-2:]}


def test_the_last_save_is_the_newest_after_the_clock_steps_back(manager):
    manager.save(["old"], "s").rename(manager.directory / "s_29990101T000000000000Z.jsonl")
    manager.save(["new"], "s")
    assert manager.resume("s") == [user("new")]
