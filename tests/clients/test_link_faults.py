"""Links of a cluster, while the network between the sites and the nodes that run them fail."""

import contextlib

import pytest

from harness.api import Api
from harness.client import await_ready_count, bodies, declare, drain, eventually, numbered, subscribe
from harness.cluster import channel_on
from harness.crossing import Crossing
from harness.site import dashed, state_of
from harness.wan import Wan
from harness.wire import fill

PREFETCH = 30
STATIC = """[{rabbitmq_shovel, [{shovels, [{push, [
    {source, [{uris, ["amqp://"]}, {queue, <<"to-push">>}, {prefetch_count, %d}]},
    {destination, [{uris, ["%s"]}, {publish_fields, [{exchange, <<>>}, {routing_key, <<"pushed">>}]}]},
    {reconnect_delay, 0.1}
]}]}]}]."""
QUORUM = {"durable": True, "arguments": {"x-queue-type": "quorum"}}


def links(node):
    api = Api(node.http_url())
    return api.get("shovels") + api.get("federation-links")


def await_running(node, count):
    eventually(lambda: [state_of(link) for link in links(node)] == ["running"] * count, f"{count} running links")
    return links(node)


def put_shovel(api, name, **keys):
    api.put(f"parameters/shovel/%2F/{name}", {"value": dashed({"src_uri": "amqp://", "dest_uri": "amqp://"} | keys)})


@pytest.mark.timeout(300)
@pytest.mark.parametrize("kinds", ["dynamic", pytest.param("dynamic static exchange queue", marks=pytest.mark.slow)])
def test_every_confirmed_message_crosses_a_flaky_network_while_the_node_of_a_link_is_killed(node, new_cluster, kinds):
    cluster, far = new_cluster(), Api(node.http_url())
    with contextlib.ExitStack() as cleanup:
        wan = cleanup.enter_context(Wan(int(node.url().rsplit(":", 1)[1].split("/")[0])))
        uri = f"amqp://guest:guest@127.0.0.1:{wan.port}?heartbeat=1"
        for member in cluster.nodes:
            member.data_dir.with_name("advanced.config").write_text(STATIC % (PREFETCH, uri))
        cluster.start()
        near = Api(cluster.nodes[0].http_url())
        for api, queues in [(near, "pulled to-push heard jobs"), (far, "to-pull pushed jobs")]:
            for queue in queues.split():
                api.put(f"queues/%2F/{queue}", QUORUM)
        near.put("exchanges/%2F/news", {"type": "topic", "durable": True})
        near.post("bindings/%2F/e/news/q/heard", {"routing_key": "world.#"})
        pace = {"reconnect-delay": 0.1, "prefetch-count": PREFETCH}
        put_shovel(near, "pull", src_uri=uri, src_queue="to-pull", dest_queue="pulled", **pace)
        near.put("parameters/federation-upstream/%2F/far", {"value": {"uri": uri} | pace})
        near.put("policies/%2F/far", {"pattern": "^(news|jobs)$", "definition": {"federation-upstream": "far"}})
        cluster.await_whole()
        await_running(cluster.nodes[0], 4)
        ways = [
            ([node], "", "to-pull", cluster.nodes, "pulled"),
            (cluster.nodes, "", "to-push", [node], "pushed"),
            ([node], "news", "world.today", cluster.nodes, "heard"),
            ([node], "", "jobs", cluster.nodes, "jobs"),
        ]
        crossings = [cleanup.enter_context(Crossing(*way)) for way in ways]

        def await_progress():
            goals = [len(crossing.arrived) + 2 * PREFETCH for crossing in crossings]
            eventually(lambda: all(len(it.arrived) > goal for it, goal in zip(crossings, goals, strict=True)), "flow")

        # The second stall outlasts the heartbeats, and so counts as a cut.
        for fault in [lambda: wan.stall(0.4), wan.cut, lambda: wan.stall(3.2)]:
            await_progress()
            fault()
        for kind in kinds.split():
            await_progress()
            [link] = [link for link in await_running(cluster.nodes[0], 4) if link["type"] == kind]
            [victim] = [member for member in cluster.nodes if member.name == link["node"]]
            victim.kill()
            await_progress()
            cluster.restore()
        await_progress()
        repeats = {crossing.queue: crossing.settle() for crossing in crossings}
    print(repeats)
    assert 0 < max(repeats.values()) <= (2 + len(kinds.split())) * PREFETCH


def test_each_link_runs_once_and_outlives_a_rolling_restart_without_repeats(cluster):
    first, count = cluster.nodes[0], 20
    api = Api(first.http_url())
    for number in range(count):
        api.put(f"queues/%2F/in{number}", QUORUM)
        api.put(f"queues/%2F/out{number}", QUORUM)
        put_shovel(api, number, src_queue=f"in{number}", dest_queue=f"out{number}")
    api.put("shovels/vhost/%2F/19/pause")
    cluster.await_whole()

    def await_settled():
        def holds():
            states = sorted(state_of(link) for link in links(first))
            consumers = sorted(it["queue"]["name"] for it in Api(first.http_url()).get("consumers"))
            return states == ["running"] * 19 + ["stopped"] and consumers == sorted(f"in{it}" for it in range(19))

        eventually(holds, "one consumer for each link that is not paused")

    await_settled()
    assert len({link["node"] for link in links(first)}) > 1
    for number, node in enumerate(cluster.nodes):
        fill(first.url(), "in0", numbered(300, 300 * number))
        node.stop()
        cluster.restore()
    await_settled()
    with channel_on(first) as channel:
        await_ready_count(channel, "out0", 900)
        assert bodies(drain(channel, "out0")) == numbered(900)
    for number in range(count):
        Api(first.http_url()).delete(f"shovels/vhost/%2F/{number}")


def test_a_shovel_goes_on_in_a_stream_where_it_was(node, restart):
    api = Api(node.http_url())
    with channel_on(node) as channel:
        fill(node.url(), declare(channel, "log", "stream"), numbered(50))
        put_shovel(api, "s", src_queue="log", dest_queue="copy", src_consumer_args={"x-stream-offset": 10})
        await_running(node, 1)
        assert bodies(subscribe(channel.connection, "copy").take(40)) == numbered(40, 10)
    api.put("shovels/vhost/%2F/s/pause")
    eventually(lambda: links(node)[0]["state"] == "stopped")
    restart()
    fill(node.url(), "log", ["later"])
    eventually(lambda: [link["state"] for link in links(node)] == ["stopped"])
    Api(node.http_url()).delete("shovels/vhost/%2F/s/pause")
    with channel_on(node) as channel:
        assert bodies(subscribe(channel.connection, "copy").take(41)) == [*numbered(40, 10), "later"]
