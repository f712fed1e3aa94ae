"""Imports run one way, as `docs/architecture.md` lays out. Those inside functions count too."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__"): path
    for top, package in ((ROOT, "memstore"), (ROOT / "workers", "memstore_workers"))
    for path in (top / package).rglob("*.py")
}


def imports_of(module):
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)
        elif isinstance(node, ast.ImportFrom) and node.module in FILES:
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in FILES else node.module


def part_of(module):
    top, _, rest = module.partition(".")
    return rest.partition(".")[0] if top == "memstore" and rest else top


def layers():
    """Each part's layer, from the rows of the table in the docs."""
    rows = re.findall(r"^\| (\d) [^|]*\|([^|]*)\|", (ROOT / "docs" / "architecture.md").read_text(), re.M)
    return {part: int(layer) for layer, parts in rows for part in re.findall(r"`(\w+)`", parts)}


def test_the_map_has_every_part():
    assert layers().keys() == set(map(part_of, FILES))


def test_nothing_imports_from_a_higher_layer():
    layer = layers()
    edges = [(module, other) for module in FILES for other in imports_of(module)]
    assert len(edges) > 500
    assert [edge for edge in edges if layer[part_of(edge[1])] > layer[part_of(edge[0])]] == []


def test_there_is_no_cycle_between_modules_or_between_parts():
    modules = {module: set(imports_of(module)) for module in FILES}
    parts = {part_of(module): set() for module in FILES}
    for module, others in modules.items():
        parts[part_of(module)] |= set(map(part_of, others)) - {part_of(module)}
    for graph in (modules, parts):
        assert set(graphlib.TopologicalSorter(graph).static_order()) == graph.keys()


def modules_in(*parts):
    return [module for module in FILES if part_of(module) in parts]


def private_attributes(module):
    """Those of any object but `self`."""
    nodes = [
        node for node in ast.walk(ast.parse(FILES[module].read_text())) if isinstance(node, ast.Attribute)
    ]
    return {node.attr for node in nodes if node.attr[0] == "_" and ast.unparse(node.value) != "self"}


def inside_the_clients():
    source = "".join(FILES[module].read_text() for module in modules_in("_clients"))
    return {"_receipt", "_request", "_prepared", *re.findall(r"self\.(_[a-z]\w+)", source)}


def test_adapters_use_the_public_api_alone():
    for module in modules_in("integrations"):
        outside = {other for other in imports_of(module) if part_of(other) != "integrations"}
        assert (module, outside - {"memstore", "memstore.adapters"}) == (module, set())
        assert (module, private_attributes(module) & inside_the_clients()) == (module, set())


def test_the_command_and_the_workers_never_reach_inside_a_store():
    assert {"_driver", "_handle", "_backend", "_state"} <= inside_the_clients() & private_attributes(
        "memstore._internal"
    )
    for module in modules_in("cli", "memstore_workers"):
        assert (module, private_attributes(module) & inside_the_clients()) == (module, set())
        assert (module, {part_of(other) for other in imports_of(module)} & {"_sessions", "_mail"}) == (
            module,
            set(),
        )


def test_one_module_and_one_include_read_rows():
    readers = [
        m
        for m, path in FILES.items()
        if re.search(r"scripts\.read_(page|rows|changes|summaries)", path.read_text())
    ]
    assert readers == ["memstore._sessions.log"]
    by_index = r"'(LINDEX|LRANGE|LSET|RPUSH)', K\.messages"
    found = {p.name for p in (ROOT / "memstore").rglob("*.lua") if re.search(by_index, p.read_text())}
    assert found == {"rows.lua", "quick_write.lua", "read_changes.lua"}  # The quick ways take only format 1.


def test_every_file_that_the_map_names_exists():
    named = set(re.findall(r"`([\w/]+\.(?:py|lua))`", (ROOT / "docs" / "architecture.md").read_text()))
    folders = ("memstore", "workers", "scripts", "tests")
    paths = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.*")]
    assert (
        len(named) > 20 and [name for name in named if not any(p.endswith(f"/{name}") for p in paths)] == []
    )


def test_an_agent_loads_no_queue_model_or_framework(url):
    code = (
        "import sys, memstore; s = memstore.MemStore(sys.argv[1]).session(); s.append('Hi'); s.context(); "
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code, url], text=True).split())
    assert "redis" in loaded
    assert (
        loaded
        & {"rq", "anthropic", "openai", "typer", "rich", "agents", "langchain", "mcp", "prometheus_client"}
        == set()
    )


def test_no_pattern_repeats_a_group_possessively():
    """Python 3.11.2, which Debian 12 has, keeps a part of the last try. An atomic group does the same job."""
    repeat = re.compile(r"\)(?:[*+?]|\{+[\d,]+\}+)\+")
    assert [path.name for path in FILES.values() if repeat.search(path.read_text())] == []
