"""Writes the asyncio API from the blocking one: `python scripts/twin.py`.

They are files and not a loop at import, so that editors and type checkers see each signature and docstring.
"""

import ast
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "memstore" / "_clients"
_WAITS = re.compile(r"\bself\._driver\.(run|clean_up|close)\(|\bself\.close\(")
_CHANGES = {
    r"\A(?=.)": "# `scripts/twin.py` makes this from its namesake in `blocking/`: change that.\n",
    r'"""The blocking API.*"""': '"""The asyncio API."""',
    r"_clients\.blocking\b": "_clients.aio",
    r"\b(MemStore|Owner|Session|Turn|Mailbox|Iterator)\b": r"Async\1",
    r"\bGenerator\[(\w+), None, None\]": r"Generator[\1, None]",
    r"\bGenerator\b": "AsyncGenerator",
    r"\bBetaAbstract": "BetaAsyncAbstract",
    r"\bBlocking(?=[A-Z])": "Async",
    r"import Driver": "import AsyncDriver, BaseAsyncDriver",
    r": Driver\b": ": BaseAsyncDriver",
    r"\bDriver\(": "AsyncDriver(",
    r"is_async( ?= ?)False": r"is_async\1True",
    r"\bbeta_tool\b": "beta_async_tool",
    r"__(enter|exit)__": r"__a\1__",
    r"(for \w+ in self\._driver|with self\.turn)": r"async \1",
    r"`with` block": "`async with` block",
    r"threads may share it\.": "tasks may share it.",
    r"Threads may share it\.": "Tasks may share it.",
    r"run in threads": "run side by side",
    r"this thread": "this task",
}


def twin(name: str) -> str:
    """Not yet formatted."""
    source = (FOLDER / "blocking" / name).read_text(encoding="utf-8")
    lines = source.splitlines(keepends=True)
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    for function in functions:
        own = "\n".join(ast.unparse(node) for node in function.body if not isinstance(node, ast.FunctionDef))
        if _WAITS.search(own) or "yield " in own or function.name == "__enter__":
            lines[function.lineno - 1] = lines[function.lineno - 1].replace("def ", "async def ", 1)
    source = _WAITS.sub(r"await \g<0>", "".join(lines))
    for pattern, replacement in _CHANGES.items():
        source = re.sub(pattern, replacement, source)
    return source


def formatted(name: str) -> str:
    source, place = twin(name), f"--stdin-filename={FOLDER / 'aio' / name}"
    for step in (["check", "--select=I,F401,RUF022", "--fix", "--quiet"], ["format"]):
        source = subprocess.check_output(
            [sys.executable, "-m", "ruff", *step, place], input=source, text=True
        )
    return source


def twins() -> dict[Path, str]:
    return {FOLDER / "aio" / path.name: formatted(path.name) for path in (FOLDER / "blocking").glob("*.py")}


if __name__ == "__main__":
    for path, source in twins().items():
        path.write_text(source, encoding="utf-8")
