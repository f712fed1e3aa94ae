"""memstore beside its peers, on one real Redis. docs/benchmarks.md has the method and the figures."""
