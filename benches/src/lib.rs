//! Internal to Leveret: the load generator and the storage benchmark.
