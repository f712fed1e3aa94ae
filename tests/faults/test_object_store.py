"""The archive on a real S3 server: SeaweedFS, on loopback, with dummy keys."""

import json
import os
import shutil
import subprocess

import pytest

from memstore import IncompatibleData, MemStore, Unavailable
from memstore._storage.places import Bucket
from support.messages import chat, stored, user
from support.servers import free_port
from support.storage import KEY
from support.waiting import wait_until

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not shutil.which("weed"), reason="needs `weed`, from conda-forge's seaweedfs"),
]
URL = "s3://shelf/memstore"


@pytest.fixture
def s3(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.upper().startswith("AWS_") or "PROXY" in name.upper()]:
        monkeypatch.delenv(name)
    login = {"accessKey": "dummy", "secretKey": "dummy-secret"}
    identity = {"name": "tests", "credentials": [login], "actions": ["Admin", "Read", "Write", "List"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {part: free_port() for part in ("master", "volume", "filer", "s3")}
    listen = [
        f"-{part}.port{kind}={port}"
        for part in ports
        for kind, port in (("", ports[part]), (".grpc", free_port()))
    ]
    options = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=16",
    ]
    options += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-volume.max=50", f"-dir={tmp_path}"]
    env = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy-secret", "AWS_REGION": "us-east-1"}
    env |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}", "AWS_ALLOW_HTTP": "true"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["weed", "server", *listen, *options], **quiet) as server:
        try:
            for name, value in (env | {"MEMSTORE_ARCHIVE_URL": URL}).items():
                monkeypatch.setenv(name, value)
            wait_until(_takes_a_write, "SeaweedFS to start")
            yield server
        finally:
            server.kill()


def _takes_a_write():
    try:
        Bucket("s3://shelf").put("probe", b"x")  # SeaweedFS makes the bucket for an admin.
    except Unavailable:
        return False
    return True


def objects():
    found = []
    Bucket(URL).each("", found.append)
    return [path for path in found if ".zst" in path]


def test_a_session_s_whole_life_on_s3(s3, url, processes, monkeypatch):
    monkeypatch.setenv("MEMSTORE_ENCRYPTION_KEYS", KEY)
    with MemStore(url) as store:
        session = store.session("s", context_tokens=3000, archive_after=0)
        session.append(*chat(400))
        processes.worker("--burst", MEMSTORE_SUMMARIZER="extractive").finish()
        assert session.status().archived == 800 and len(before := objects()) == 4
        assert stored(session) == chat(400) and session.search("q17")[0].seq == 34
        session.redact(300)
        assert len(set(objects()) - set(before)) == 1 and len(objects()) == 4
        assert session.append("More?") == 800 and stored(session)[300] == user("[redacted]")
        assert "1 of 1 are sound" in processes.command("doctor").wait_for("credentials").output

        forks = """
            store.session("s").entry(100)
            if not os.fork():
                store.session("s").entry(100)
            os.wait()
        """
        assert "before this process was forked" in processes.agent(forks).finish()
        wrong = processes.agent(
            "store.session('s').entry(100)", AWS_SECRET_ACCESS_KEY="not-the-secret"
        ).finish(1)
        assert "Unavailable: the archive" in wrong and "not-the-secret" not in wrong

        fork = session.fork()
        fork.archive()
        assert session.delete() and len(objects()) == 4 and len(stored(fork)) == 801
        Bucket(URL).remove(objects()[:1])
        with pytest.raises(IncompatibleData, match="is missing"):
            stored(fork)

        s3.kill()
        assert fork.append("Still there?") == 801
        with pytest.raises(Unavailable, match="s3://shelf/memstore"):
            fork.entry(700)
