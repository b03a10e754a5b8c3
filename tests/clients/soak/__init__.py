"""What `tests/soak` runs. Like the harness, it knows the broker only as processes and sockets.

estate     the three sites, and the networks between them
flows      the queues and links, and which clients use them
clients    publishers and consumers that outlive faults
protocols  one connection, in each of the three protocols
churn      connections and queues that come and go
faults     what strikes, and whom
ledger     the account of every message
ending     the last reading of the cluster and its standby
resources  memory, descriptors and disk, and what counts as growth
"""
