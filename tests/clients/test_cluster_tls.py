"""TLS between nodes."""

from collections.abc import Callable
from pathlib import Path

import pytest

from harness.certificates import Certificate
from harness.client import drain, eventually, publish
from harness.cluster import Cluster, channel_on, declare_on
from harness.node import Node


def encrypt(node: Node, own: Certificate, authority: Certificate) -> None:
    node.config += ["cluster_tls = true", *own.options(authority)]


def test_replicas_keep_up_over_tls_across_shards(new_cluster: Callable[..., Cluster], tmp_path: Path) -> None:
    root, cluster = Certificate.authority(tmp_path), new_cluster(configs=[{"shards": 2}] * 3)
    for node in cluster.nodes:
        encrypt(node, root.issue(f"/CN={node.name}"), root)
    cluster.start()
    first, second, third = cluster.nodes
    queues, sent = [declare_on(first, "quorum") for _ in range(2)], ["small", "large" * 400_000, "last"]
    third.kill()
    with channel_on(second) as channel:
        for queue in queues:
            publish(channel, queue, sent)
    cluster.restore()
    first.kill()
    with channel_on(third) as channel:
        for queue in queues:
            assert [message.body for message in drain(channel, queue)] == sent


@pytest.mark.parametrize(
    ("flaw", "said_by_sound", "said_by_flawed"),
    [
        ("plain", "does not speak TLS; `cluster_tls` must be the same", "speaks TLS and this node does not"),
        ("authority", "does not lead to one in `cacertfile`", "does not accept this node's certificate"),
        pytest.param("host", "not valid for name", "other nodes will probably refuse", marks=pytest.mark.slow),
    ],
)
def test_a_node_that_does_not_fit_is_kept_out_and_both_say_why(
    new_cluster: Callable[..., Cluster], tmp_path: Path, flaw: str, said_by_sound: str, said_by_flawed: str
) -> None:
    root, cluster = Certificate.authority(tmp_path), new_cluster(configs=[{}, {}])
    sound, flawed = cluster.nodes
    encrypt(sound, root.issue("/CN=sound"), root)
    if flaw == "authority":
        encrypt(flawed, Certificate.authority(tmp_path, "other").issue("/CN=flawed"), root)
    elif flaw == "host":
        encrypt(flawed, root.issue("/CN=flawed", "subjectAltName = DNS:elsewhere.example"), root)
    for node in cluster.nodes:
        node.begin_start()
    eventually(lambda: said_by_sound in sound.output() and said_by_flawed in flawed.output(), "both reasons")
    assert not sound.is_ready()
