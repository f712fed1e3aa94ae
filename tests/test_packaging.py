"""The wheel and the Makefile. Nothing here needs the network."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import PathDistribution, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from memstore._local import LocalServer

ROOT = Path(__file__).parents[1]


def run(*command, code=0, **env):
    ran = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert ran.returncode == code, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that one is tested too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_two_packages_whole_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    tops = {name.partition("/")[0] for name in names}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"memstore", "memstore_workers"}
    scripts = {path.relative_to(ROOT).as_posix() for path in (ROOT / "memstore").rglob("*.lua")}
    assert "memstore/_redis/lua/include/base.lua" in scripts
    data = {"memstore/py.typed", "memstore_workers/py.typed", "memstore/cli/_demo/conversation.jsonl"}
    assert (scripts | data) - names == set()
    assert [name for name in names if name.endswith(".pyc")] == []


def link_requirements(needer, extras, site, seen):
    """Link what `needer` declares from this environment into `site`. Whatever it forgot will be missing."""
    for requirement in map(Requirement, needer.requires or ()):
        wanted = not requirement.marker or any(
            requirement.marker.evaluate({"extra": e}) for e in ("", *extras)
        )
        if wanted and str(requirement) not in seen:
            seen.add(str(requirement))
            installed = distribution(requirement.name)
            for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(installed.locate_file(top))
            link_requirements(installed, requirement.extras, site, seen)


@pytest.mark.long
def test_users_programs_pass_strict_mypy_against_the_wheel(wheel, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    shutil.unpack_archive(wheel, site, "zip")
    (site / "others.pth").write_text(
        sysconfig.get_path("purelib")
    )  # Not its editable install: that is a .pth.
    shutil.copy(ROOT / "examples" / "planner_critic.py", tmp_path)
    Path("wrong.py").write_text("import memstore\nseq: str = memstore.MemStore().session().append('Hi')\n")
    mypy = (sys.executable, "-m", "mypy", "--strict", "--python-executable", home / "bin" / "python")
    errors = run(*mypy, "planner_critic.py", "wrong.py", code=1).splitlines()[:-1]
    assert [error.partition(" (")[0] for error in errors] == [
        "wrong.py:2: error: Incompatible types in assignment"
    ]


def test_the_wheel_runs_the_demo_outside_the_checkout_with_only_its_dependencies(
    wheel, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python, site = home / "bin" / "python", Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", wheel)
    link_requirements(PathDistribution(next(site.glob("memstore-*.dist-info"))), (), site, set())
    assert run(python, "-c", "import memstore; print(memstore.__file__)").startswith(str(site))

    server = LocalServer(Path(os.environ["MEMSTORE_DATA_DIR"]))
    server.start()  # From here, since the wheel without its `local` extra cannot download one.
    try:
        output = run(home / "bin" / "memstore", "demo", "--agents=2", "--workers=1", "--pause=0")
    finally:
        server.stop()
    assert output.count("\n  ok ") == 5


# Notes its calls. Its virtual environments hold a copy of itself.
FAKE_PYTHON = """#!/bin/sh
case "$1 $2" in
    -V*) echo "Python 3.9.18" ;;
    -c*) exit "${TOO_OLD:-0}" ;;
    "-m venv") mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
    "-m pip") echo "called pip"; exit "${PIP_FAILS:-0}" ;;
    *) echo "called $*"; exit "${TOOL_FAILS:-0}" ;;
esac
"""


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Runs make on a copy of the Makefile, and gives what it had Python do."""
    if not shutil.which("make"):
        pytest.skip("make is not installed")
    for name in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "ARGS"):  # These tests may run under make.
        monkeypatch.delenv(name, raising=False)
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / "pyproject.toml").write_text("one\n")
    python = tmp_path / "my python"
    python.write_text(FAKE_PYTHON)
    python.chmod(0o755)
    return lambda *targets, **options: run("make", *targets, f"PYTHON={python}", **options)


def test_make_installs_once_and_again_when_the_project_changes(make):
    assert "called pip\ncalled -m memstore demo a.jsonl" in make("demo", "ARGS=a.jsonl")
    assert "called pip" not in make("demo")
    Path("pyproject.toml").write_text("two\n")
    assert "called pip" in make("demo")
    make("clean")
    assert list(Path().glob(".venv*")) == []


def test_make_does_not_reuse_a_failed_install(make):
    assert "pytest" not in make("test", code=2, PIP_FAILS="1")
    output = make("test")
    assert "called pip" in output
    assert "called -m pytest" in output


@pytest.mark.parametrize("target", ["demo", "test", "lint"])
def test_make_fails_when_the_tool_does(make, target):
    assert "called -m " in make(target, code=2, TOOL_FAILS="1")


def test_make_names_a_python_that_is_too_old(make):
    output = make("demo", code=2, TOO_OLD="1")
    assert "needs Python 3.11 or later" in output
    assert "is Python 3.9.18" in output
    assert list(Path().glob(".venv*")) == []
