"""A web app as people write them: it makes its store, and uses it, before the server forks."""

import os

from memstore import MemStore

store = MemStore()
session = store.session("chat")
session.append(f"imported by {os.getpid()}")


def application(environ, start_response):
    """`/append/TEXT` and `/turn/TEXT`. The answer is the pid of the process that served."""
    _, action, text = environ["PATH_INFO"].split("/")
    if action == "append":
        session.append(text)
    else:
        with session.turn(text, wait=120) as turn:
            turn.context()
            turn.append(f"reply to {text}", role="assistant")
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [str(os.getpid()).encode()]
