"""Queue features across nodes, and across the death of a leader."""

from harness.client import (
    HOUR_MS,
    ask_for_replies,
    bodies,
    dead_letters_to,
    drain,
    eventually,
    exists,
    get,
    is_routable,
    marked,
    now_ms,
    numbered,
    offer,
    publish,
    subscribe,
    unique,
)
from harness.cluster import channel_on, declare_on
from harness.control import ctl, listed

# Long enough for the leader to die first.
WAIT_MS = 1000


def queues(cluster, node):
    """By name. Looking at them this way wakes none, and is no use of them."""
    return {queue["name"]: queue for queue in cluster.command(node, "status")["queues"]}


def test_a_direct_reply_finds_its_requester_from_any_node(cluster):
    home, *others = cluster.nodes
    with channel_on(home) as requester:
        replies, address = ask_for_replies(requester, declare_on(others[0], "quorum"))
        for node in others:
            with channel_on(node) as server:
                assert exists(server.connection, queue=address)
                publish(server, address, numbered(20))
                assert bodies(replies.take(20)) == numbered(20)
    with channel_on(others[1]) as server:
        eventually(lambda: not exists(server.connection, queue=address), "the address to lapse")
        publish(server, address, ["dropped"])


def test_local_random_never_leaves_the_publishers_node(cluster):
    *served, unserved = cluster.nodes
    exchange, local = unique("exchange"), {node: declare_on(node, "classic") for node in served}
    with channel_on(unserved) as channel:
        channel.exchange_declare(exchange, "x-local-random", durable=True)
        for queue in local.values():
            channel.queue_bind(queue, exchange, "")
        assert not is_routable(channel, "", exchange)
    for node, queue in local.items():
        with channel_on(node) as channel:
            publish(channel, "", numbered(20), exchange)
            assert bodies(drain(channel, queue)) == numbered(20)


def test_every_node_hashes_a_key_to_the_same_queue(cluster):
    exchange, ring = unique("exchange"), [declare_on(node, "classic") for node in cluster.nodes]
    with channel_on(cluster.nodes[0]) as channel:
        channel.exchange_declare(exchange, "x-consistent-hash", durable=True)
        for queue in ring:
            channel.queue_bind(queue, exchange, "2")
    shares = []
    for node in cluster.nodes:
        with channel_on(node) as channel:
            for key in numbered(20):
                publish(channel, key, [key], exchange)
            shares.append([bodies(drain(channel, queue)) for queue in ring])
    assert shares[0] == shares[1] == shares[2]


def test_each_active_consumer_stays_active_under_a_new_leader(cluster):
    leader, *survivors = cluster.nodes
    with channel_on(survivors[0]) as left, channel_on(survivors[1]) as right:
        # One queue for each order, so that whoever reaches the new leader first is a standby in one of them.
        pairs = {}
        for order in [(left, right), (right, left)]:
            queue = declare_on(leader, "quorum", single_active_consumer=True)
            pairs[queue] = [subscribe(channel.connection, queue) for channel in order]
        cluster.await_whole()
        leader.kill()
        for queue, (active, standby) in pairs.items():
            publish(left, queue, "ab")
            messages = active.take(2)
            assert bodies(messages) == ["a", "b"]
            active.channel.basic_ack(messages[-1].tag, multiple=True)
            assert standby.is_idle()
            active.cancel()
            publish(left, queue, "c")
            assert bodies(standby.take(1)) == ["c"]


def test_a_standby_takes_over_from_a_consumer_that_died_with_the_leader(cluster):
    leader, survivor, _ = cluster.nodes
    queue = declare_on(leader, "quorum", single_active_consumer=True)
    with channel_on(leader) as doomed, channel_on(survivor) as channel:
        active, standby = subscribe(doomed.connection, queue), subscribe(channel.connection, queue)
        publish(channel, queue, "ab")
        active.take(2)
        leader.kill()
        assert marked(standby.take(2)) == ["a*", "b*"]


def test_timers_fire_under_a_new_leader_though_no_client_touches_the_queue(cluster):
    leader, survivor, _ = cluster.nodes
    target, exchange = declare_on(survivor, "classic"), unique("exchange")
    onward = dead_letters_to(target, at_least_once=True)
    expiring = declare_on(leader, "quorum", message_ttl=WAIT_MS, **onward)
    delaying = declare_on(leader, "quorum", message_ttl=1, **onward)
    with channel_on(leader) as publisher, channel_on(survivor) as channel:
        publisher.exchange_declare(exchange, "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"})
        publisher.queue_bind(target, exchange)
        cluster.await_whole()
        watcher, due = subscribe(channel.connection, target), now_ms() + WAIT_MS
        publish(publisher, expiring, ["ttl"])
        publish(publisher, delaying, ["delivery time"], headers={"x-opt-delivery-time": due})
        publish(publisher, "", ["exchange"], exchange, headers={"x-delay": WAIT_MS})
        leader.kill()
        messages = watcher.take(3)
    assert sorted(bodies(messages)) == ["delivery time", "exchange", "ttl"]
    assert messages[0].received_ms >= due


def test_a_new_leader_has_the_counts_the_delayed_messages_and_the_policy(cluster):
    leader, survivor, other = cluster.nodes
    queue = declare_on(leader, "quorum")
    ctl(other, "set_policy", queue, queue, '{"max-length": 4, "overflow": "reject-publish"}')
    with channel_on(survivor) as channel:
        publish(channel, queue, ["poison"])
        channel.basic_reject(get(channel, queue).tag)
        publish(channel, queue, "ab", headers={"x-opt-delivery-time": now_ms() + HOUR_MS})
        cluster.await_whole()
        leader.kill()
        assert offer(channel, queue, "cd") == ["c"]
        eventually(lambda: queues(cluster, survivor)[queue]["delayed"] == 2, "the delayed messages to be counted")
        assert get(channel, queue).headers["x-delivery-count"] == 1
    assert queue in listed(survivor)


def test_after_a_failover_an_unused_queue_expires_and_a_consumed_one_stays(cluster):
    leader, survivor, _ = cluster.nodes
    with channel_on(survivor) as channel:
        consumed = declare_on(leader, "quorum", expires=WAIT_MS)
        consumer = subscribe(channel.connection, consumed)
        unused = declare_on(leader, "quorum", expires=WAIT_MS + 200)
        leader.kill()
        eventually(lambda: unused not in queues(cluster, survivor), "the unused queue to expire")
        publish(channel, consumed, "a")
        assert bodies(consumer.take(1)) == ["a"]
        consumer.channel.close()
        eventually(lambda: consumed not in queues(cluster, survivor), "the abandoned queue to expire")
