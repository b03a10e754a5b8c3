"""Benchmarks of a cluster of real processes. `benches/cluster` runs them."""
