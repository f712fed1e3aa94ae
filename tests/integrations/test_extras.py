"""Frameworks are imported only when used, and a missing one is named in one line."""

import pytest

FRAMEWORKS = {"agents", "claude_agent_sdk", "langchain", "mcp", "pydantic_ai"}
WITHOUT_THEM = f"import sys; sys.modules.update(dict.fromkeys({sorted(FRAMEWORKS)}))\n"


def test_help_imports_no_framework(processes):
    code = f"""
import sys, memstore.integrations
from memstore.cli import app
for words in (["--help"], ["mcp", "--help"]):
    app(words, standalone_mode=False)
print("imported:", *{FRAMEWORKS} & sys.modules.keys())
"""
    assert processes.python("-c", code).finish().splitlines()[-1] == "imported:"


@pytest.mark.parametrize("module", ["openai_agents", "claude_agent_sdk", "langchain", "pydantic_ai"])
def test_a_missing_extra_is_an_import_error_with_the_command(processes, module):
    code = f"try: import memstore.integrations.{module}\nexcept ImportError as error: print(error)"
    (line,) = processes.python("-c", WITHOUT_THEM + code).finish().splitlines()
    assert line.endswith(f'pip install ".[{module.replace("_", "-")}]"')


def test_the_mcp_command_without_its_extra(processes):
    code = WITHOUT_THEM + "from memstore.cli import main; main()"
    (line,) = processes.python("-c", code, "mcp").finish(1).splitlines()
    assert line.endswith('pip install ".[mcp]"')
