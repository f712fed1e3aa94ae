"""Search and recall. The index in Redis only nominates messages. They are ranked by their text in the log.

- Pure: `terms.py` and `query.py` make terms, `ranking.py` ranks, `packing.py` fills recall's room, and
  `segments.py` is the index's format.
- `embeddings.py` makes vectors, and `supervision.py` limits the wait for them.
- `index.py` reads an index, and `indexing.py` changes one: adding, merging and erasing.
- `find.py` is a search from end to end. `recall.py` and `recall_tool.py` give its outcome to a model.
"""
