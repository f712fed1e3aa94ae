"""`context()`: from a session's log to a request that the API accepts and that fits. Read it in this order.

1. `build.py` is the entry, and takes the steps below.
2. `cache.py` keeps the session's newest rows, each made into an `Item` as this agent sees it (`seen.py`).
3. `plan.py` chooses the summary to start from and the cut, with `fit/`: `budget.py` has the room, `cuts.py`
   the places to cut, `layout.py` what goes before the cut, and `clip.py` and `media.py` shorten the rest.
4. `render.py` puts the items through the repairs in `repair/` that depend on their neighbours.
5. The caller gets a copy, with the `system` and `tools` of `preamble.py` and the markers of `markers.py`.

Only the first three touch Redis. A repair that needs one message alone goes in `repair/message.py`. One that
needs its neighbours is a function from items to items in `repair/`, which `render.py` calls.

`runs.py` is a quicker way through the same steps, for a process's first read of a session.
`recover.py` goes the other way, from the API's refusal of a context to the stored block that it names.
"""
