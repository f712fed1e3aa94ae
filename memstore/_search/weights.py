"""What each signal adds to the log-odds that a message is needed. `benchmarks/fit_recall.py` fits them."""

WEIGHTS = {  # For a message without a vector, and for one with.
    "bias": (-9.0, -9.0),
    "words": (1.5, 1.0),
    "words_and_kin": (1.0, 1.0),
    "words_nearby": (3.0, 2.0),
    "words_before": (1.5, 1.0),
    "by_named": (2.3, 2.3),
    "by_asker": (2.3, 2.3),
    "on_date": (2.0, 2.0),
    "meaning": (0.0, 0.8),
}
