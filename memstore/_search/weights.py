"""What each signal adds to the log-odds that a message is needed. `benchmarks/fit_recall.py` fits them."""

WEIGHTS = {  # For a message without a vector, and for one with.
    "bias": (-9.5, -9.9),
    "words": (0.5, 0.1),
    "words_and_kin": (0.9, 0.5),
    "words_nearby": (3.4, 2.6),
    "words_before": (1.0, 1.3),
    "coverage": (2.2, 1.6),
    "by_named": (2.3, 2.5),
    "by_asker": (2.6, 2.7),
    "on_date": (1.4, 1.6),
    "soon_after": (0.8, 0.9),
    "long": (-0.2, -0.1),
    "first_person": (0.7, 0.7),
    "tells_time": (0.6, 0.8),
    "has_figure": (0.5, 0.3),
    "asks": (-0.3, -0.3),
    "answers": (0.5, 0.4),
    "opens_sitting": (0.5, 0.5),
    "meaning": (0.0, 0.8),
    "meaning_nearby": (0.0, 0.3),
}
