"""Starts an agent, a talker, a watcher or the `memstore worker` command, with its sabotage in place."""

import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

from chaos import sabotage
from chaos.storage import STORAGES

if __name__ == "__main__":
    options = SimpleNamespace(**json.loads(sys.argv[1]))
    options.directory = Path(options.directory)
    if options.lossy:
        sabotage.lose_replies(options.directory)
    if options.without:
        sabotage.take_out(options.without)
    if options.role != "worker":
        importlib.import_module(f"chaos.{options.role}").main(options)
    else:
        from memstore import cli

        if "archive" in STORAGES[options.storage]:
            sabotage.sweep_often()
        sys.argv[1:] = ["worker"]
        sys.exit(cli.main())
