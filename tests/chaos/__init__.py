"""A fault harness in the manner of Jepsen. `docs/guarantees.md` says how to run it.

Agents (`agent.py`) and workers run as real processes on a `stages.py` Redis while `faults.py` breaks
things. The agents record every call (`history.py`), and `check.py` compares that with what Redis holds.
Talkers (`talker.py`) and watchers (`watcher.py`) do the same for live turns, and `check_live.py` judges them.
With an archive or a key (`storage.py`), `archiver.py`, `check_storage.py` and `aftermath.py` join in.
"""
