"""memstore beside its peers, on one real Redis. docs/performance.md has the method and the figures."""
