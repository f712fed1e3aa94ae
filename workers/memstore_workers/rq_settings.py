"""Settings for `rq worker -c memstore_workers.rq_settings`, and for `rq worker-pool`.

Importing this checks the configuration and loads the summariser before RQ forks, so no job pays for it.
"""

import importlib
import sys

from memstore import MemStoreError
from memstore_workers._rq import connection_settings
from memstore_workers._stock import process_runner

try:
    _settings = process_runner().admin.settings
    REDIS_URL, SENTINEL = connection_settings(_settings)
except MemStoreError as _error:
    raise SystemExit(f"memstore: {_error}") from None
for _sdk in {"anthropic", "openai"} & sys.modules.keys():
    importlib.import_module(f"{_sdk}.resources")  # An SDK puts this off until its first request.

QUEUES = [_settings.prefix]
