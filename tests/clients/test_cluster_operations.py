"""What each `leveret cluster` command does to real nodes, queues and messages."""

import json
import subprocess
from collections.abc import Callable
from typing import Any

import pytest
from pika.exceptions import AMQPConnectionError

from harness.client import bodies, connected, drain, eventually, exists, numbered, publish, stream_reader, unique
from harness.cluster import Cluster, channel_on, declare_on, operate
from harness.node import Node, binary

MESSAGES = numbered(20)
NewCluster = Callable[..., Cluster]


def filled(node: Node, queue_type: str, size: int | None = None) -> str:
    """A new queue with MESSAGES, which that node leads or holds."""
    sizing = {"x-quorum-initial-group-size": size} if size else {}
    with channel_on(node) as channel:
        queue = unique(queue_type)
        channel.queue_declare(queue, durable=True, arguments={"x-queue-type": queue_type, **sizing})
        publish(channel, queue, MESSAGES)
    return queue


def contents(node: Node, queue: str) -> list[str]:
    with channel_on(node) as channel:
        if queue.startswith("stream"):
            return bodies(stream_reader(channel.connection, queue, "first").take(len(MESSAGES)))
        return bodies(drain(channel, queue))


def names(listed: Any) -> list[str]:
    return sorted(entry["name"] for entry in listed)


def refused(node: Node, status: int, *arguments: str) -> Any:
    done = operate(node, *arguments, "--json")
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def await_members(cluster: Cluster, asked: Node, queue: str, *members: Node) -> None:
    def are_in_place() -> bool:
        queues = [found for found in cluster.command(asked, "status")["queues"] if found["name"] == queue]
        holders = {replica["node"] for found in queues if found["is_whole"] for replica in found["replicas"]}
        return holders == {member.name for member in members}

    eventually(are_in_place, f"{queue} to be on {[member.name for member in members]}")


def lose(cluster: Cluster, witness: Node, *nodes: Node) -> None:
    for node in nodes:
        node.kill()

    def down() -> list[str]:
        return names(node for node in cluster.command(witness, "status")["nodes"] if not node["is_up"])

    eventually(lambda: {node.name for node in nodes} <= set(down()), "the loss to be noticed")


def started(new_cluster: NewCluster, outsiders: int = 0) -> Cluster:
    cluster = new_cluster()
    cluster.unlist(*cluster.nodes[len(cluster.nodes) - outsiders :])
    cluster.start()
    cluster.await_whole()
    return cluster


def address(cluster: Cluster, node: Node) -> str:
    return f"127.0.0.1:{cluster.peer_ports[node]}"


def segment(*arguments: object) -> str:
    command = [str(binary()), "segment", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_joining_node_sets_its_data_aside_and_takes_replicas(new_cluster: NewCluster) -> None:
    cluster = started(new_cluster, outsiders=1)
    first, second, new = cluster.nodes
    quorum, stream, own = filled(first, "quorum"), filled(first, "stream"), filled(new, "classic")
    plan = refused(new, 1, "join", address(cluster, first))
    assert (plan["is_done"], names(plan["lost_queues"])) == (False, [own])

    assert cluster.command(new, "join", f"{first.name}:{cluster.peer_ports[first]}", "--yes")["is_done"]
    assert new.running
    status = cluster.command(new, "status")
    assert (len(status["nodes"]), names(status["queues"])) == (3, [quorum, stream])
    assert not (new.data_dir / "departure.json").exists()
    for queue in (quorum, stream):
        await_members(cluster, new, queue, first, second, new)

    new.stop()
    [aside] = new.data_dir.glob("set-aside-*")
    assert own in segment("ls", aside)
    assert own not in segment("ls", new.data_dir)
    segment("verify", new.data_dir)
    new.start()
    cluster.await_whole()
    lose(cluster, new, first)
    assert contents(new, quorum) == contents(new, stream) == MESSAGES


def test_a_recorded_join_outlives_crashes_and_waits_for_its_target(new_cluster: NewCluster) -> None:
    cluster = started(new_cluster, outsiders=2)
    first, new, _ = cluster.nodes
    queue = filled(first, "quorum")
    first.stop()
    new.kill()
    destination = {"join": {"host": "127.0.0.1", "port": cluster.peer_ports[first]}}
    record = {"version": 1, "destination": destination, "folder": "set-aside-1", "is_set_aside": False}
    (new.data_dir / "departure.json").write_text(json.dumps(record))
    new.begin_start()
    eventually(lambda: new.complaints("waiting to form or join"), "the node to wait")
    new.kill()
    cluster.start()
    await_members(cluster, new, queue, first, new)
    assert (new.data_dir / "set-aside-1/identity.a").exists()


def test_a_removed_member_stays_removed_when_another_node_joins(new_cluster: NewCluster) -> None:
    cluster = started(new_cluster, outsiders=1)
    first, second, new = cluster.nodes
    shrunk, other = filled(first, "quorum"), filled(first, "quorum")
    assert names(cluster.command(first, "remove-member", shrunk, first.name)["changed"]) == [shrunk]
    await_members(cluster, first, shrunk, second)
    cluster.command(new, "join", address(cluster, second), "--yes")
    await_members(cluster, first, other, first, second, new)
    await_members(cluster, first, shrunk, second)

    assert names(cluster.command(first, "add-member", shrunk, new.name)["changed"]) == [shrunk]
    await_members(cluster, first, shrunk, second, new)
    assert contents(first, shrunk) == MESSAGES


def test_grow_and_shrink_change_every_replicated_queue(new_cluster: NewCluster) -> None:
    cluster = started(new_cluster)
    first, second, third = cluster.nodes
    single, stream, _ = filled(first, "quorum", size=1), filled(first, "stream"), filled(third, "classic")
    assert names(cluster.command(first, "shrink", third.name)["changed"]) == [stream]
    await_members(cluster, first, stream, first, second)
    assert names(cluster.command(first, "grow", third.name, "--only-even")["changed"]) == [stream]
    await_members(cluster, first, stream, first, second, third)

    partial = refused(first, 1, "shrink", first.name)
    assert (names(partial["changed"]), names(partial["refused"])) == ([stream], [single])
    assert names(cluster.command(first, "grow", third.name)["changed"]) == [single]
    await_members(cluster, first, single, first, third)
    await_members(cluster, first, stream, second, third)
    assert contents(second, single) == contents(first, stream) == MESSAGES


def test_a_leaving_node_hands_over_every_replicated_message_and_may_join_again(new_cluster: NewCluster) -> None:
    cluster = started(new_cluster)
    first, second, leaver = cluster.nodes
    kept = [filled(leaver, "quorum"), filled(leaver, "quorum", size=1), filled(leaver, "stream")]
    classic = filled(leaver, "classic")
    assert not refused(leaver, 1, "leave")["is_done"]
    done = cluster.command(leaver, "leave", "--yes")
    assert (done["is_done"], names(done["lost_queues"])) == (True, [classic])
    assert names(cluster.command(first, "status")["nodes"]) == [first.name, second.name]
    assert [contents(second, queue) for queue in kept] == [MESSAGES] * len(kept)

    # Its configuration still lists the others.
    leaver.stop()
    leaver.start()
    alone = cluster.command(leaver, "status")
    assert (names(alone["nodes"]), alone["queues"]) == ([leaver.name], [])
    cluster.command(leaver, "join", address(cluster, first), "--yes")
    await_members(cluster, leaver, kept[0], first, second, leaver)
    assert len(list(leaver.data_dir.glob("set-aside-*"))) == 2


def test_forgetting_a_node_loses_its_classic_queues_and_frees_their_names(new_cluster: NewCluster) -> None:
    cluster = started(new_cluster)
    first, second, gone = cluster.nodes
    classic, quorum, pair = filled(gone, "classic"), filled(gone, "quorum"), filled(gone, "quorum", size=2)
    cluster.await_whole()
    lose(cluster, first, gone)
    plan = refused(first, 1, "forget", gone.name)
    assert (plan["is_done"], names(plan["lost_queues"]), names(plan["stranded_queues"])) == (False, [classic], [pair])
    assert "pass --yes" in operate(first, "forget", gone.name).stderr
    assert "forget it first" in refused(first, 1, "force", "--queue", pair, "--yes")["error"]
    assert gone.name in names(cluster.command(first, "status")["nodes"])

    assert cluster.command(first, "forget", gone.name, "--yes") == {**plan, "is_done": True}
    with channel_on(first) as channel:
        assert not exists(channel.connection, queue=classic)
        assert channel.queue_declare(classic, durable=True).method.message_count == 0
    cluster.command(first, "force", "--queue", pair, "--yes")
    for queue in (quorum, pair):
        await_members(cluster, first, queue, first, second)
        assert contents(second, queue) == MESSAGES


def test_the_last_of_three_nodes_can_be_forced_to_carry_on(new_cluster: NewCluster) -> None:
    cluster = started(new_cluster)
    gone, also_gone, survivor = cluster.nodes
    quorum, stream, elsewhere = filled(gone, "quorum"), filled(gone, "stream"), filled(gone, "quorum")
    cluster.command(gone, "remove-member", elsewhere, survivor.name)
    await_members(cluster, survivor, elsewhere, gone, also_gone)
    cluster.await_whole()
    lose(cluster, survivor, gone, also_gone)
    plan = refused(survivor, 1, "force", "--metadata")
    assert (plan["is_done"], plan["survivor"]) == (False, survivor.name)
    assert [removal["node"] for removal in plan["forgotten"]] == [gone.name, also_gone.name]
    assert all(names(removal["lost_queues"]) == [elsewhere] for removal in plan["forgotten"])
    assert {quorum, stream} <= set(names(plan["forgotten"][0]["stranded_queues"]))

    assert cluster.command(survivor, "force", "--metadata", "--yes")["is_done"]
    assert contents(survivor, filled(survivor, "quorum")) == MESSAGES
    for queue in (quorum, stream):
        assert refused(survivor, 1, "force", "--queue", queue)["kept_messages"] == len(MESSAGES)
        assert cluster.command(survivor, "force", "--queue", queue, "--yes")["is_done"]
        await_members(cluster, survivor, queue, survivor)
    survivor.kill()
    survivor.start()
    assert contents(survivor, quorum) == contents(survivor, stream) == MESSAGES
    eventually(lambda: cluster.is_whole(survivor), "the survivor to be whole")


def test_a_queue_whose_replicas_are_all_gone_is_called_lost_and_can_start_again_empty(new_cluster: NewCluster) -> None:
    cluster = started(new_cluster)
    gone, also_gone, survivor = cluster.nodes
    filled(survivor, "quorum", size=1)  # so that the next one avoids this node
    pair = filled(gone, "quorum", size=2)
    await_members(cluster, survivor, pair, gone, also_gone)
    lose(cluster, survivor, gone, also_gone)
    forgotten = cluster.command(survivor, "force", "--metadata", "--yes")["forgotten"]
    assert names(forgotten[0]["lost_queues"]) == names(forgotten[0]["stranded_queues"]) == [pair]
    assert cluster.command(survivor, "force", "--queue", pair, "--yes")["kept_messages"] == 0
    await_members(cluster, survivor, pair, survivor)
    assert contents(survivor, pair) == []


def test_drain_revive_and_rebalance_move_leaders(new_cluster: NewCluster) -> None:
    cluster = started(new_cluster)
    drained, second, _ = cluster.nodes
    queues = [filled(drained, queue_type) for queue_type in ("quorum", "stream") * 3]
    cluster.await_whole()
    done = cluster.command(drained, "drain")
    assert (done["moved"], done["unmoved"]) == (len(queues), [])
    assert (done["nodes"][0]["duty"], done["nodes"][0]["leaders"]) == ("drained", 0)
    with pytest.raises(AMQPConnectionError), connected(drained.url()):
        pass

    assert cluster.command(drained, "revive")["nodes"][0]["duty"] == "serving"
    cluster.await_whole()
    done = cluster.command(second, "rebalance")
    assert ([node["leaders"] for node in done["nodes"]], done["unmoved"]) == ([2, 2, 2], [])
    assert [contents(drained, queue) for queue in queues] == [MESSAGES] * len(queues)


def test_drain_lists_the_leads_that_nobody_can_take(new_cluster: NewCluster) -> None:
    node = started(new_cluster).nodes[0]
    single = filled(node, "quorum", size=1)
    done = operate(node, "drain")
    assert done.returncode == 0
    assert single in done.stdout.partition("should have moved")[2]


def test_a_node_is_critical_once_another_is_down(new_cluster: NewCluster) -> None:
    cluster = started(new_cluster)
    first, _, third = cluster.nodes
    queue = declare_on(first, "quorum")
    cluster.await_whole()
    assert not cluster.command(first, "quorum-critical")["is_critical"]
    lose(cluster, first, third)
    verdict = refused(first, 69, "quorum-critical")
    assert (verdict["is_critical_for_metadata"], names(verdict["queues"])) == (True, [queue])
