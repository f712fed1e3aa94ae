"""The typed stub of each Lua script. A script's own file says what it does, and `stubs.py` how these work."""

from memstore._redis.scripts.admin import *  # noqa: F403
from memstore._redis.scripts.archive import *  # noqa: F403
from memstore._redis.scripts.compaction import *  # noqa: F403
from memstore._redis.scripts.log import *  # noqa: F403
from memstore._redis.scripts.mail import *  # noqa: F403
from memstore._redis.scripts.owners import *  # noqa: F403
from memstore._redis.scripts.sealing import *  # noqa: F403
from memstore._redis.scripts.search import *  # noqa: F403
from memstore._redis.scripts.sessions import *  # noqa: F403
from memstore._redis.scripts.turns import *  # noqa: F403
