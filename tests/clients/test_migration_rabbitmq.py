"""Moving in from a real RabbitMQ and back: Debian's 3.10 on Mnesia, with mirrors, and conda-forge's 4.2 on Khepri."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.api import Api
from harness.client import bodies, confirming, connected, declare, eventually, numbered, publish, subscribe
from harness.migration import (
    PREFETCH,
    address,
    attempt,
    await_arrivals,
    check_refusals_lose_nothing,
    counts,
    depth,
    fill,
    leftovers,
    migrate,
    migrating,
    read,
)
from harness.rabbitmq import RabbitMQ

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

MANY = 20_000
SHOVEL = {"src-uri": "amqp:///shop", "src-queue": "in", "dest-uri": "amqp:///shop", "dest-queue": "out"}
PROPERTIES = {"headers": {"n": 7, "text": "é"}, "content_type": "text/plain", "message_id": "m", "timestamp": 5}


@pytest.fixture(params=["mnesia", "khepri"])
def store(request):
    return request.param


@pytest.fixture
def rabbitmq(store, tmp_path):
    with RabbitMQ(tmp_path / "rabbitmq", from_conda=store == "khepri") as rabbitmq:
        flags = {flag["name"]: flag["state"] for flag in Api(rabbitmq.http_url()).get("feature-flags")}
        assert (flags.get("khepri_db") == "enabled") == (store == "khepri")
        yield rabbitmq


@contextlib.contextmanager
def channel_on(broker, vhost, user="guest"):
    with connected(broker.url(user, user, vhost)) as connection:
        yield confirming(connection)


def furnish(rabbitmq, store):
    api = Api(rabbitmq.http_url())
    for vhost in ["shop", "logs"]:
        api.put(f"vhosts/{vhost}", {"description": f"the {vhost}"})
    api.add_user("app", "management", "shop", configure="^orders")
    api.add_user("mover", "administrator", None)
    mirroring = {"ha-mode": "all", "queue-mode": "lazy"} if store == "mnesia" else {}
    api.put("policies/shop/orders", {"pattern": "^orders", "definition": {"max-length": 10 * MANY} | mirroring})
    api.put("operator-policies/logs/cap", {"pattern": "^audit", "definition": {"max-length": 1000}})
    api.put("vhost-limits/logs/max-connections", {"value": 50})
    api.put("global-parameters/owner", {"value": {"team": "shop"}})
    api.put("parameters/shovel/shop/mover", {"value": SHOVEL})
    with channel_on(rabbitmq, "shop") as channel:
        channel.queue_declare("orders", durable=True)
        channel.exchange_declare("sales", "topic", durable=True)
        channel.queue_bind(declare(channel, "orders.urgent", max_priority=5), "sales", "eu.#")
        fill(channel, "orders", numbered(MANY), **PROPERTIES)
        fill(channel, declare(channel, "payments", "quorum"), numbered(3000), **PROPERTIES)
    with channel_on(rabbitmq, "shop", "app") as channel:
        publish(channel, "eu.fr", "abc", exchange="sales", user_id="app", priority=2)
    with channel_on(rabbitmq, "logs") as channel:
        channel.queue_declare("audit", durable=True, auto_delete=True)
        fill(channel, "audit", numbered(300))
        fill(channel, declare(channel, "events", "stream"), numbered(MANY), **PROPERTIES)
    return api


def assert_intact(messages, expected):
    assert list(dict.fromkeys(bodies(messages))) == expected
    for message in messages:
        message.headers.pop("x-stream-offset", None)
        message.headers.pop("x-delivery-count", None)
        assert {name: getattr(message.properties, name) for name in PROPERTIES} == PROPERTIES


def assert_shovel_runs_on(broker, other):
    for side in (broker, other):
        with channel_on(side, "shop") as channel:
            publish(channel, "in", "a")
    assert bodies(read(broker, "shop", "out", 1)) == ["a"]
    assert bodies(read(other, "shop", "in", 1)) == ["a"]


def test_a_migration_is_killed_resumes_finds_every_message_and_goes_back(rabbitmq, store, node):
    theirs, ours = furnish(rabbitmq, store), Api(node.http_url())
    source = address(rabbitmq, "mover:mover")
    plan = migrate(source, node, "--dry-run")
    assert ("Mirrored queues (1): they become quorum queues" in plan) == (store == "mnesia")
    assert ("'orders.urgent' in vhost 'shop': it has priorities" in plan) == (store == "mnesia")
    for vhost, queue in [("logs", "events"), ("shop", "orders")]:
        with migrating(source, node):
            eventually(lambda path=f"queues/{vhost}/{queue}": ours.request("GET", path).status == 200)
            eventually(lambda path=f"permissions/{vhost}/guest": ours.request("GET", path).status == 200)
            await_arrivals(node, vhost, queue)
        assert 0 < depth(node, vhost, queue) < MANY
    moved = counts(migrate(source, node))
    assert MANY <= moved["orders"][2] <= MANY + PREFETCH
    assert [moved[queue][1:] for queue in ["payments", "audit", "events"]] == [[0, 3000], [0, 300], [MANY, MANY]]
    assert theirs.get("users/mover/permissions") == ours.get("users/mover/permissions") == []
    assert_shovel_runs_on(rabbitmq, node)

    assert ours.get("queues/shop/orders")["type"] == ("quorum" if store == "mnesia" else "classic")
    assert ours.get("queues/shop/orders")["effective_policy_definition"] == {"max-length": 10 * MANY}
    assert ours.get("queues/logs/audit")["operator_policy"] == "cap"
    assert ours.get("vhosts/shop")["description"] == "the shop"
    assert ours.get("vhost-limits/logs")[0]["value"] == {"max-connections": 50}
    assert ours.get("global-parameters/owner")["value"] == {"team": "shop"}
    with channel_on(node, "shop", "app") as channel:
        channel.queue_declare("orders", durable=True)
    urgent = read(node, "shop", "orders.urgent", 3)
    seen = [(it.body, it.routing_key, it.properties.priority, it.headers["x-original-user-id"]) for it in urgent]
    assert seen == [(body, "eu.fr", 2, "app") for body in "abc"]
    assert_intact(read(node, "logs", "events", MANY, stream_offset="first"), numbered(MANY))

    migrate(source, node, "--cut-over")
    assert theirs.get("parameters/shovel") == []
    assert_shovel_runs_on(node, rabbitmq)
    with channel_on(node, "logs") as channel:
        fill(channel, "events", numbered(10, MANY), **PROPERTIES)
        fill(channel, declare(channel, "newer", "quorum"), numbered(10), **PROPERTIES)

    back = counts(migrate(node, source))
    assert (back["events"], back["orders"][1]) == ([10, MANY + 10, MANY + 10], 0)
    assert theirs.get("parameters/shovel") == []
    assert counts(migrate(node, source, "--cut-over"))["events"][0] == 0
    assert_shovel_runs_on(rabbitmq, node)
    assert_intact(read(rabbitmq, "shop", "orders", moved["orders"][2]), numbered(MANY))
    assert_intact(read(rabbitmq, "shop", "payments", 3000), numbered(3000))
    assert_intact(read(rabbitmq, "logs", "newer", 10), numbered(10))
    assert_intact(read(rabbitmq, "logs", "events", MANY + 10, stream_offset="first"), numbered(MANY + 10))
    assert bodies(read(rabbitmq, "logs", "audit", 300)) == numbered(300)
    assert ("ha-mode" in theirs.get("policies/shop/orders")["definition"]) == (store == "mnesia")
    assert theirs.get("users/mover/permissions") == []
    assert leftovers(node) == leftovers(rabbitmq) == []


def test_clients_move_one_by_one_in_a_live_migration(rabbitmq, node):
    Api(rabbitmq.http_url()).put("policies/%2F/cap", {"pattern": "^work", "definition": {"max-length": 10 * MANY}})
    with channel_on(rabbitmq, "/") as channel:
        declare(channel, "work", "quorum")
    brokers, sent, got, is_over = {"publisher": rabbitmq, "consumer": rabbitmq}, [], [], threading.Event()

    def publisher():
        while broker := brokers["publisher"]:
            with channel_on(broker, "/") as channel:
                while brokers["publisher"] is broker and not is_over.wait(0.005):
                    publish(channel, "work", [str(len(sent))])
                    sent.append(str(len(sent)))

    def consumer():
        while not is_over.is_set():
            with connected((broker := brokers["consumer"]).url()) as connection:
                subscription = subscribe(connection, "work", prefetch=10)
                while brokers["consumer"] is broker and not is_over.is_set():
                    subscription.is_idle(0.01)
                    for message in subscription.take(len(subscription.waiting)):
                        got.append((message.body, broker))
                        subscription.channel.basic_ack(message.tag)

    def await_more_on(broker):
        count = len(got)
        eventually(lambda: sum(it is broker for _, it in got[count:]) >= 50, "messages to flow")

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(publisher), pool.submit(consumer)]
        try:
            assert "links running: 1" in migrate(rabbitmq, node, "--live")
            await_more_on(rabbitmq)
            for role in ["consumer", "publisher"]:
                brokers[role] = node
                await_more_on(node)
            migrate(rabbitmq, node, "--cut-over")
            await_more_on(node)
            brokers["publisher"] = None
            clients[0].result()
            eventually(lambda: {body for body, _ in got} == set(sent), "every message")
        finally:
            brokers["publisher"] = None
            is_over.set()
        clients[1].result()
    assert leftovers(node) == []
    assert depth(rabbitmq, "/", "work") == 0


def test_an_empty_rabbitmq_takes_what_it_can_names_the_rest_and_federates(rabbitmq, node):
    ours, theirs = Api(node.http_url()), Api(rabbitmq.http_url())
    ours.put("vhosts/shop", {"description": "the shop", "tags": "a,b"})
    ours.add_user("app", "management", "shop")
    ours.put("policies/shop/cap", {"pattern": "^q", "definition": {"max-length": 100}})
    with channel_on(node, "shop") as channel:
        channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
        for kind in ["classic", "quorum", "stream"]:
            channel.queue_bind(declare(channel, kind, kind), "later")
            publish(channel, kind, "abc")
    assert "'later' in vhost 'shop': the target lacks its type" in migrate(node, rabbitmq, "--live")
    assert bodies(read(rabbitmq, "shop", "classic", 3)) == list("abc")
    assert counts(migrate(node, rabbitmq, "--cut-over")) == {"quorum": [3, 0, 3], "stream": [3, 3, 3]}
    assert Api(theirs.url, "app", "app").get("queues/shop/quorum")["type"] == "quorum"
    assert leftovers(rabbitmq) == []

    retry = {"delayed-retry-type": "all", "delayed-retry-min": 1000}
    ours.put("policies/shop/retry", {"pattern": "^q", "definition": retry})
    done = attempt(node, rabbitmq, "--yes")
    assert (done.returncode, "the target refuses policies: 'retry' in vhost 'shop'" in done.stderr) == (1, True)


def test_messages_that_the_target_refuses_outlast_their_delivery_limit(rabbitmq, node):
    with channel_on(rabbitmq, "/") as old, channel_on(node, "/") as new:
        check_refusals_lose_nothing(rabbitmq, node, old, new, "/")
