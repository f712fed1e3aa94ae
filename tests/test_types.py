"""A type checker catches a user's slips, and the asyncio API is the twin of the blocking one."""

import dataclasses
import re
import runpy
import subprocess
import sys
from pathlib import Path

from memstore import Policy
from memstore._settings import AllSettings
from memstore._types import PolicyFields, StoreSettings

ROOT = Path(__file__).parents[1]
PROGRAM = """
import anthropic, redis
from memstore import AsyncMemStore, MemStore, Policy

store = MemStore(redis.Redis(), context_tokens=8000, policy=Policy())
session = store.session("s", ttl=None)
client, system = anthropic.Anthropic(), [anthropic.types.TextBlockParam(type="text", text="Be brief.")]
reply = client.messages.create(model="any", max_tokens=9, **session.context(system=system))
session.append(reply, "Hi", {"role": "user", "content": "Hi"})
message: anthropic.types.MessageParam = {"role": "user", "content": "Hi"}
session.append(message)
session.append(reply.content, role="assistant", meta={"a": [1]})

@anthropic.beta_tool
def look() -> str:
    return ""

session.run(client, "Hi", tools=[look, {"name": "x"}, session.recall_tool()], model="any", max_tokens=9)
session.compact(lambda request: "A summary.")

MemStore(42)  # slip
MemStore(contxt_tokens=1)  # slip
AsyncMemStore(context_tokens="x")  # slip
AsyncMemStore(redis.Redis())  # slip
store.session("s", redis_url="")  # slip
session.append(3.5)  # slip
session.append("Hi", role="robot")  # slip
session.append("Hi", when="today")  # slip
session.configure(enabled="no")  # slip
session.run("client")  # slip
"""


def test_mypy_catches_each_slip_and_nothing_else(tmp_path):
    (tmp_path / "user.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "user.py"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    slips = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# slip")}
    assert set(map(int, re.findall(r"user.py:(\d+): error", said))) == slips, said


def test_the_typed_keywords_are_the_real_ones():
    assert PolicyFields.__annotations__ == {field.name: field.type for field in dataclasses.fields(Policy)}
    assert StoreSettings.__annotations__.keys() == {*AllSettings.model_fields, "policy"}


def test_the_asyncio_api_is_current():
    twin = runpy.run_path(str(ROOT / "scripts" / "twin.py"))
    stored = {path: path.read_text() for path in (twin["FOLDER"] / "aio").glob("*.py")}
    assert len(stored) > 5 and stored == twin["twins"](), "run python scripts/twin.py"
