"""The memory tool, with an owner's files in Redis."""

import pytest
from anthropic.lib.tools import ToolError
from anthropic.tools.memory import BetaAbstractMemoryTool, BetaAsyncAbstractMemoryTool
from anthropic.types.beta import BetaMemoryTool20250818ViewCommand
from redis import ConnectionError

from support.bridge import blocking_facade, client_for
from support.messages import blocks, call


@pytest.fixture
def ada(store):
    return store.owner("ada")


@pytest.fixture
def do(ada):
    tool = ada.memory_tool()
    return lambda command, **given: blocking_facade(tool.call({"command": command, **given}))


def test_files_are_made_edited_moved_and_removed(ada, do):
    assert "empty" in do("view", path="/memories")
    do("create", path="/memories/trips/2025/oslo.md", file_text="Ferry\r\nHotel")
    do("create", path="/memories//./diet.md", file_text="")
    do("insert", path="/memories/diet.md", insert_line=0, insert_text="Vegan")
    do("insert", path="/memories/diet.md", insert_line=1, insert_text="No nuts\n")
    assert "     2\tNo café" in do("str_replace", path="/memories/diet.md", old_str="nuts", new_str="café")
    assert do("view", path="/memories/diet.md", view_range=[2, 2]).splitlines()[1:] == ["     2\tNo café"]
    listed = do("view", path="/memories/").splitlines()[1:]
    assert listed == ["15\t/memories/diet.md", "12\t/memories/trips/", "12\t/memories/trips/2025/"]
    do("rename", old_path="/memories/trips", new_path="/memories/trips.old")
    assert ada.memories() == {
        "/memories/diet.md": "Vegan\nNo café\n",
        "/memories/trips.old/2025/oslo.md": "Ferry\r\nHotel",
    }
    do("delete", path="/memories/trips.old")
    tool = ada.memory_tool()
    assert isinstance(tool, BetaAbstractMemoryTool | BetaAsyncAbstractMemoryTool)
    assert "trips" not in blocking_facade(
        tool.view(BetaMemoryTool20250818ViewCommand(command="view", path="/memories"))
    )
    blocking_facade(tool.clear_all_memory())
    assert ada.memories() == {}


REFUSED = [
    ("view", {"path": "/memories/../etc"}, "lie under"),
    ("view", {"path": "/memoriesx"}, "lie under"),
    ("view", {"path": "memories/a"}, "lie under"),
    ("view", {"path": "/memories/none"}, "does not exist"),
    ("view", {"path": "/memories/a", "view_range": [9, 10]}, "view_range"),
    ("view", {}, "path"),
    ("launch", {}, "launch"),
    ("create", {"path": "/memories/a", "file_text": ""}, "already exists"),
    ("create", {"path": "/memories/d", "file_text": ""}, "already exists"),
    ("create", {"path": "/memories/a/b", "file_text": ""}, "is a file"),
    ("create", {"path": "/memories/x\ny", "file_text": ""}, "control"),
    ("create", {"path": "/memories/" + "x" * 256, "file_text": ""}, "256"),
    ("create", {"path": "/memories/big", "file_text": "é" * 70_000}, "128 KiB"),
    ("create", {"path": "/memories/third", "file_text": ""}, "2 files"),
    ("insert", {"path": "/memories/a", "insert_line": 3, "insert_text": "x"}, "from 0, for the top, to 2"),
    ("insert", {"path": "/memories/a", "insert_line": 0, "insert_text": "x" * 100}, "in all"),
    ("str_replace", {"path": "/memories/a", "old_str": "tea", "new_str": ""}, "lines 1 and 2"),
    ("str_replace", {"path": "/memories/a", "old_str": "coffee", "new_str": ""}, "not in"),
    ("str_replace", {"path": "/memories/d", "old_str": "x", "new_str": ""}, "folder"),
    ("delete", {"path": "/memories"}, "stays"),
    ("rename", {"old_path": "/memories/a", "new_path": "/memories/d/b"}, "already exists"),
    ("rename", {"old_path": "/memories/d", "new_path": "/memories/d/e"}, "into itself"),
]


def test_what_cannot_be_done_is_told_to_the_model_and_changes_nothing(ada, do, monkeypatch):
    monkeypatch.setattr("memstore._owners.memory.MAX_FILES", 2)
    monkeypatch.setattr("memstore._owners.memory.MAX_BYTES", 100)
    files = {"/memories/a": "tea\ntea\n", "/memories/d/b": "x"}
    for _ in range(20):  # What is deleted gives its room back.
        do("create", path="/memories/a", file_text="x" * 90)
        do("delete", path="/memories/a")
    for path, words in files.items():
        do("create", path=path, file_text=words)
    for command, given, problem in REFUSED:
        with pytest.raises(ToolError, match=problem):
            do(command, **given)
    assert ada.memories() == files


def test_a_model_remembers_in_one_session_what_it_wrote_in_another(store, ada, model):
    note = call("a", "memory", command="create", path="/memories/me", file_text="Likes tea.")
    model.script([note], "Noted.", [call("b", "memory", command="view", path="/memories/me")], "Tea.")
    for prompt in ("I like tea.", "What do I like?"):
        ada.session().run(
            client_for(store, model), prompt, tools=[ada.memory_tool()], model="m", max_tokens=99
        )
    assert model.requests[0]["tools"][0]["type"] == "memory_20250818" and model.refusals == []
    assert "Likes tea." in str(blocks(model.requests[-1], "tool_result"))


def test_an_edit_whose_answer_is_lost_is_made_once(sync_store, monkeypatch):
    ada, send, sent = sync_store.owner("ada"), sync_store._driver.send, []
    ada.memory_tool().call({"command": "create", "path": "/memories/a", "file_text": ""})

    def losing(commands):
        sent.append(replies := send(commands))
        if len(sent) == 2:
            raise ConnectionError
        return replies

    monkeypatch.setattr(sync_store._driver, "send", losing)
    ada.memory_tool().call(
        {"command": "insert", "path": "/memories/a", "insert_line": 0, "insert_text": "Once"}
    )
    assert (len(sent), ada.memories()) == (3, {"/memories/a": "Once\n"})


def test_8_processes_edit_one_file_and_no_edit_is_lost(sync_store, processes):
    ada = sync_store.owner("ada")
    ada.memory_tool().call({"command": "create", "path": "/memories/log", "file_text": "END\n"})
    code = """
        ada = store.owner("ada")
        tool = ada.memory_tool()
        edit = lambda command, **given: tool.call({"command": command, "path": "/memories/log", **given})
        for me in range(8):
            if os.fork() == 0:
                ada.pin(str(me), "Ready.")
                while len(ada.pins()) < 8:
                    time.sleep(0.01)
                for n in range(20):
                    edit("insert", insert_line=0, insert_text=f"{me} top {n}")
                    edit("str_replace", old_str="END", new_str=f"{me} end {n}\\nEND")
                os._exit(0)
        assert [os.wait()[1] for _ in range(8)] == [0] * 8
    """
    processes.agent(code).finish()
    expected = [f"{me} {place} {n}" for me in range(8) for place in ("top", "end") for n in range(20)]
    assert sorted(ada.memories()["/memories/log"].splitlines()) == sorted([*expected, "END"])
