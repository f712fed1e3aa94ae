"""The soak's own instruments. `python -m chaos soak` is the soak."""

import os
import socket
import sys
from dataclasses import replace

import pytest

from chaos import soak

linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def series(name, values):
    return [dict.fromkeys(soak.ALLOWED, 5) | {name: value} for value in values]


@pytest.mark.parametrize("name", soak.ALLOWED)
def test_steady_growth_fails_but_warming_up_and_a_spike_do_not(name):
    (complaint,) = soak.growth(series(name, [50 + n / 10 for n in range(60)]))
    assert complaint.startswith(f"{name} went from")
    assert soak.growth(series(name, [*range(10), *[50] * 49, 90])) == []


@linux
def test_a_leak_shows_in_a_sample():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        before = soak.sample(os.getpid(), address[1])
        with socket.create_connection(address):
            leak = b"x" * 2**26
            after = soak.sample(os.getpid(), address[1])
    assert (before["connections"], after["connections"]) == (0, 1)
    assert after["MiB"] - before["MiB"] > len(leak) / 2**21


@linux
@pytest.mark.timeout(600)
@pytest.mark.long
def test_a_short_soak_samples_every_process_and_all_exit_on_sigterm(tmp_path):
    plan = replace(soak.PLAN, agents=2, workers=1, pause=0.01, new_session_every=0.1)
    report, levels, _ = soak.soak(tmp_path, 12, 6, plan)  # Over 100 sessions, as in a real one.
    assert report.rules_broken.keys() <= {"growth"}  # It is all warm-up.
    assert sorted(name.partition("-")[0] for name in levels) == ["asyncio", "blocking", "worker"]
    assert all(figures["MiB"][1] > 0 for figures in levels.values())
