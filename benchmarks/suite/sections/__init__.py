"""Each module measures some rows of the table, in `run(bench) -> Report`."""
