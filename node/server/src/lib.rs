//! Internal to Leveret: shards, sockets and hosted queues.
