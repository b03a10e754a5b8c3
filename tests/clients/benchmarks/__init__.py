"""Benchmarks of real processes. The scripts in `benches/` run them."""
