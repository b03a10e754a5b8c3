"""What the client tests stand on. It knows the broker only as a process and a socket.

node          starts, kills and stops the binary
cluster       several nodes that form one broker
control       `leveret ctl` and its kin
bench         `leveret bench`, as a source of load
api           the HTTP API
metrics       the Prometheus endpoint
certificates  a certificate authority
tokens        an OAuth 2 provider
discovery     nodes that find each other through a service
migration     `leveret migrate`
disk          a file system on a loop device
seccomp       runs a command under a container runtime's profile
kubernetes    a control plane, and a stand-in for its kubelets
rabbitmq      a RabbitMQ node, to carry things to and from
foreign       a broker of AMQP 1.0 that is not RabbitMQ: ActiveMQ, or the one in proton_broker
relay         partitions between nodes
wan           a slow and flaky network between sites
standby       a primary and its standby
site          a vhost at one end of a link
client        the few things that most tests do with pika
wire          a frame-by-frame client, for what pika hides or refuses to send
amqp10_wire   the same for AMQP 1.0
stream_wire   the same for the stream protocol
load          publishers and consumers that keep account of every message
traffic       the same on several nodes at once, where consumers compete and outlive faults
sequence      one of each, for telling which moment a copy of the queue is of
crossing      the same on either side of a link, which may repeat messages
"""

# How long anything may take before a test gives up. It detects hangs and says nothing about speed.
PATIENCE_SECONDS = 30.0
