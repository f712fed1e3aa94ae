"""The agents and the stand-in models of the compaction race."""
