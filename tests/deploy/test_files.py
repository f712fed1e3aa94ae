"""The deployment's files agree with the code and each other, and pass their own tools where installed."""

import os
import re
import shutil
import subprocess
import tomllib

import pytest
import yaml
from prometheus_client import generate_latest

from memstore._settings import AllSettings
from memstore_workers import Worker
from support.acl import DEPLOY, new_passwords, password_variables

ROOT = DEPLOY.parent
OPERATIONS = ROOT / "docs" / "operations.md"
ALERTS = DEPLOY / "prometheus" / "alerts.yml"


def text_of(*patterns):
    return "".join(path.read_text() for pattern in patterns for path in DEPLOY.rglob(pattern))


def first_in(name):
    return next(yaml.safe_load_all((DEPLOY / name).read_text()))


def test_every_variable_is_a_setting():
    names = set(re.findall(r"MEMSTORE_(\w+)", text_of("*.yaml", "*.sh", "Dockerfile")))
    assert len(names) > 5 and {name.lower() for name in names} <= AllSettings.model_fields.keys()


def test_every_metric_is_documented_and_every_one_that_is_named_exists(url):
    worker = Worker(url, summarizer="extractive", concurrency=1)
    worker.run(burst=True)
    served = set(re.findall(r"# TYPE (memstore_\w+)", generate_latest(worker._metrics.registry).decode()))
    served = {name for name in served if not name.endswith("_created")}
    assert set(re.findall(r"^\| `(memstore_\w+)", OPERATIONS.read_text(), re.MULTILINE)) == served
    assert set(re.findall(r"memstore_\w+", text_of("alerts.yml", "scaling.yaml"))) <= served


def test_every_alert_has_its_advice():
    alerts = re.findall(r"alert: (\w+)", ALERTS.read_text())
    assert re.findall(r"^### (Memstore\w+)", OPERATIONS.read_text(), re.MULTILINE) == alerts != []


def test_a_stopping_worker_has_time_for_its_last_summary():
    worker = first_in("compose.yaml")["services"]["worker"]
    assert (
        int(worker["stop_grace_period"][:-1]) >= int(worker["environment"]["MEMSTORE_SUMMARY_TIMEOUT"]) + 30
    )
    pod = first_in("kubernetes/base/worker.yaml")["spec"]["template"]["spec"]
    (timeout,) = re.findall(r"MEMSTORE_SUMMARY_TIMEOUT=(\d+)", text_of("kustomization.yaml"))
    assert pod["terminationGracePeriodSeconds"] >= int(timeout) + 30


def test_no_port_is_published_and_no_password_has_a_default():
    assert not any("ports" in service for service in first_in("compose.yaml")["services"].values())
    assert first_in("kubernetes/base/redis.yaml")["spec"].get("type", "ClusterIP") == "ClusterIP"
    assert set(re.findall(r"\$\{\w+PASSWORD(..)", text_of("compose.yaml"))) == {":?"}


def test_the_image_is_of_this_version_and_gets_what_the_wheel_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert (
        first_in("kubernetes/base/kustomization.yaml")["images"][0]["newTag"] == project["project"]["version"]
    )
    copies = re.findall(r"^COPY (?!--)(.*) \S+$", text_of("Dockerfile"), re.MULTILINE)
    copied = set(" ".join(copies).split())
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {package.partition("/")[0] for package in packages} | {project["project"]["readme"]} <= copied


@pytest.mark.parametrize(
    "command",
    [
        "hadolint deploy/Dockerfile",
        "shellcheck deploy/redis/acl.sh deploy/redis/start.sh",
        "docker-compose -f deploy/compose.yaml --profile tools config --quiet",
        "kubectl kustomize deploy/kubernetes/keda",
        "promtool test rules tests/deploy/alerts_test.yml",
    ],
    ids=lambda command: command.split()[0],
)
def test_its_own_tool_accepts_it(command):
    words = command.split()
    if not shutil.which(words[0]):
        pytest.skip(f"{words[0]} is not on PATH")
    env = os.environ | password_variables(new_passwords())
    ran = subprocess.run(words, cwd=ROOT, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
