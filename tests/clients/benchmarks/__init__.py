"""Benchmarks of real processes. `benches/cluster` and `benches/backlog` run them."""
