"""AMQP 1.0 as Qpid Proton speaks it. Proton is built from source, so these are among the slow tests."""

import contextlib
import time
from urllib.parse import quote, urlsplit

import pytest

from harness import PATIENCE_SECONDS
from harness import client as amqp091
from harness.api import Api
from harness.client import bodies, dead_letters_to, drain, eventually, numbered, ready_count, unique
from harness.node import Node

proton = pytest.importorskip("proton")
from proton import Delivery, Described, Message, symbol, timestamp  # noqa: E402
from proton.reactor import AtMostOnce, Filter, ReceiverOption  # noqa: E402
from proton.utils import BlockingConnection, ConnectionClosed  # noqa: E402

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def connected(broker, user="guest", password="guest", **options):
    url = f"amqp://{user}:{password}@127.0.0.1:{urlsplit(broker.url()).port}"
    connection = BlockingConnection(url, timeout=PATIENCE_SECONDS, **{"allowed_mechs": "PLAIN"} | options)
    try:
        yield connection
    finally:
        with contextlib.suppress(proton.ProtonException):
            connection.close()


@pytest.fixture
def peer(stream_broker):
    with connected(stream_broker) as connection:
        yield connection


@pytest.fixture
def channel(stream_broker):
    with amqp091.connected(stream_broker.url()) as connection:
        yield amqp091.confirming(connection)


@pytest.fixture
def new_queue(channel):
    return lambda queue_type="classic", **features: amqp091.declare(channel, unique("q"), queue_type, **features)


def message(body, **fields):
    return Message(body=body.encode(), inferred=True, durable=True, **fields)


def text(received):
    return bytes(received.body).decode()


def sender(peer, address, **options):
    return peer.create_sender(address, name=unique("sender"), **options)


def receiver(peer, address, credit=0, **options):
    return peer.create_receiver(address, credit=credit, name=unique("receiver"), **options)


def send(peer, address, *messages):
    """Returns their outcomes."""
    link = sender(peer, address)
    outcomes = [link.send(message(it) if isinstance(it, str) else it, error_states=[]).remote_state for it in messages]
    link.close()
    return outcomes


def take(link, count):
    return [text(link.receive()) for _ in range(count)]


def pause(peer, seconds=0.2):
    with contextlib.suppress(proton.Timeout):
        peer.wait(lambda: False, timeout=seconds)


def modify(link, *, failed=False, undeliverable=False, **annotations):
    state = link.fetcher.unsettled[0].local
    state.failed, state.undeliverable = failed, undeliverable
    state.annotations = {symbol(name.replace("_", "-")): value for name, value in annotations.items()} or None
    link.settle(Delivery.MODIFIED)


def refused(condition):
    return pytest.raises(proton.ProtonException, match=condition)


def test_messages_keep_their_order_and_accepted_ones_are_gone(peer, queue, channel):
    assert send(peer, f"/queues/{queue}", *numbered(50)) == [Delivery.ACCEPTED] * 50
    link = receiver(peer, f"/queues/{queue}", 10)
    assert take(link, 50) == numbered(50)
    for _ in range(49):
        link.accept()
    link.close()
    amqp091.await_ready_count(channel, queue, 1)
    assert bodies(drain(channel, queue)) == ["49"]


def test_far_more_messages_than_one_grant_of_credit(peer, queue):
    link = sender(peer, f"/queues/{queue}")
    deliveries = [link.link.send(message(body)) for body in numbered(20_000)]
    peer.wait(lambda: deliveries[-1].settled, timeout=60)
    assert all(it.remote_state == Delivery.ACCEPTED for it in deliveries)
    assert take(receiver(peer, f"/queues/{queue}", 500, options=AtMostOnce()), 20_000) == numbered(20_000)


def test_presettled_messages_go_both_ways(peer, queue, channel):
    link = sender(peer, f"/queues/{queue}", options=AtMostOnce())
    link.send(message("once"))
    link = receiver(peer, f"/queues/{queue}", options=AtMostOnce())
    assert take(link, 1) == ["once"]
    link.close()
    pause(peer)
    assert ready_count(channel, queue) == 0


@pytest.mark.parametrize("queue_type", ["classic", "quorum", "stream"])
def test_credit_limits_deliveries_and_drain_uses_up_the_rest(peer, queue, queue_type):
    link = receiver(peer, f"/queues/{queue}")
    link.drain(5)
    peer.wait(lambda: link.credit == 0)
    send(peer, f"/queues/{queue}", *numbered(5))
    link.link.drain_mode = False
    link.flow(2)
    peer.wait(lambda: link.fetcher.has_message == 2)
    pause(peer)
    assert link.fetcher.has_message == 2
    link.drain(10)
    peer.wait(lambda: link.credit == 0 and link.fetcher.has_message == 5)
    assert [text(link.fetcher.pop()) for _ in range(5)] == numbered(5)


def test_a_large_message_travels_in_many_frames(stream_broker, queue):
    body = "".join(numbered(400_000))
    with connected(stream_broker, max_frame_size=4096) as peer:
        send(peer, f"/queues/{queue}", body, "next")
        assert take(receiver(peer, f"/queues/{queue}", 2), 2) == [body, "next"]


def test_released_comes_again_and_rejected_is_dead_lettered(peer, new_queue, queue_type):
    dead = new_queue()
    queue = new_queue(queue_type, **dead_letters_to(dead))
    send(peer, f"/queues/{queue}", "a")
    link = receiver(peer, f"/queues/{queue}")
    assert link.receive().first_acquirer
    link.release(delivered=False)
    again = link.receive()
    assert (text(again), again.first_acquirer, again.delivery_count) == ("a", False, 0)
    link.reject()
    annotations = receiver(peer, f"/queues/{dead}").receive().annotations
    assert (annotations["x-first-death-queue"], annotations["x-first-death-reason"]) == (queue, "rejected")


def test_modified_counts_annotates_and_dead_letters_on_a_quorum_queue(peer, new_queue):
    dead = new_queue("quorum")
    queue = new_queue("quorum", **dead_letters_to(dead))
    send(peer, f"/queues/{queue}", "a")
    link = receiver(peer, f"/queues/{queue}")
    link.receive()
    modify(link, failed=True, x_opt_try="first")
    again = link.receive()
    assert (again.delivery_count, again.annotations["x-opt-try"]) == (1, "first")
    modify(link, x_opt_try="second")
    again = link.receive()
    assert (again.delivery_count, again.annotations["x-opt-try"]) == (1, "second")
    modify(link, failed=True, undeliverable=True, x_opt_why="poison")
    assert receiver(peer, f"/queues/{dead}").receive().annotations["x-opt-why"] == "poison"


def test_unsettled_messages_return_when_the_connection_ends(stream_broker, peer, queue):
    send(peer, f"/queues/{queue}", "a")
    with connected(stream_broker) as first:
        assert take(receiver(first, f"/queues/{queue}"), 1) == ["a"]
    assert not receiver(peer, f"/queues/{queue}").receive().first_acquirer


def test_unroutable_is_released_and_overflow_is_rejected(peer, new_queue):
    assert send(peer, f"/exchanges/amq.direct/{unique('nobody')}", "a") == [Delivery.RELEASED]
    full = new_queue(max_length=1, overflow="reject-publish")
    assert send(peer, f"/queues/{full}", "a", "b") == [Delivery.ACCEPTED, Delivery.REJECTED]


def test_every_form_of_target_address(peer, channel):
    queue, key, exchange = amqp091.declare(channel, unique("a b/é")), unique("k/é"), unique("x")
    channel.exchange_declare(exchange, "direct")
    plain = unique("key")
    for bound in (key, "", plain):
        channel.queue_bind(queue, exchange, bound)
    channel.queue_bind(queue, "amq.topic", plain)
    current = [f"/queues/{quote(queue, safe='')}", f"/exchanges/{exchange}/{quote(key, safe='')}"]
    older = [f"/exchange/{exchange}/{plain}", f"/topic/{plain}", f"/amq/queue/{queue.replace('/', '%2F')}"]
    addresses = [*current, f"/exchanges/{exchange}", *older]
    for address in addresses:
        assert send(peer, address, address) == [Delivery.ACCEPTED], address
    send(peer, f"/exchange/{exchange}", message("by subject", subject=plain))
    send(peer, None, *(message("anonymous", address=address) for address in current))
    assert bodies(drain(channel, queue)) == [*addresses, "by subject", "anonymous", "anonymous"]


@pytest.mark.parametrize("form", ["{}", "/queue/{}"])
def test_the_older_queue_addresses_declare_it(peer, form):
    address = form.format(unique("q"))
    send(peer, address, "a")
    assert take(receiver(peer, address), 1) == ["a"]


def test_an_older_topic_source_reads_through_a_queue_of_its_own(peer):
    word = unique("word")
    link = receiver(peer, f"/topic/{word}.*")
    send(peer, f"/topic/{word}.one", "a")
    assert take(link, 1) == ["a"]


@pytest.mark.parametrize(
    ("attach", "address"), [(sender, "/queues/missing"), (receiver, "/queues/missing"), (sender, "/exchanges/missing")]
)
def test_a_link_to_what_does_not_exist_is_refused(peer, attach, address):
    with refused("amqp:not-found"):
        attach(peer, address)


def test_deleting_a_queue_detaches_its_consumer(peer, queue, channel):
    link = receiver(peer, f"/queues/{queue}", 1)
    channel.queue_delete(queue)
    with refused("amqp:resource-deleted"):
        link.receive()


class Capable(ReceiverOption):
    def __init__(self, capability):
        self.capability = symbol(capability)

    def apply(self, link):
        link.source.expiry_policy = proton.Terminus.EXPIRE_WITH_LINK
        link.source.capabilities.put_object(proton.Array(proton.UNDESCRIBED, proton.Data.SYMBOL, self.capability))


def test_a_dynamic_source_lasts_as_long_as_its_link(peer, channel):
    link = receiver(peer, None, dynamic=True, options=Capable("temporary-queue"))
    address = link.remote_source.address
    send(peer, address, "a")
    assert take(link, 1) == ["a"]
    link.close()
    eventually(lambda: not amqp091.exists(channel.connection, queue=address.removeprefix("/queues/")))


def test_direct_replies_come_from_either_protocol(stream_broker, peer, new_queue, channel):
    requests, replies = (
        new_queue(),
        receiver(peer, None, 10, dynamic=True, options=[AtMostOnce(), Capable("rabbitmq:volatile-queue")]),
    )
    send(peer, f"/queues/{requests}", *(message(it, reply_to=replies.remote_source.address) for it in "ab"))
    with connected(stream_broker) as responder:
        link = receiver(responder, f"/queues/{requests}", options=AtMostOnce())
        send(responder, None, message("from 1.0", address=link.receive().reply_to))
    assert take(replies, 1) == ["from 1.0"]
    [asked] = drain(channel, requests)
    amqp091.publish(channel, asked.properties.reply_to, ["from 0-9-1"])
    assert take(replies, 1) == ["from 0-9-1"]


def filters(**named):
    names = {"offset": "rabbitmq:stream-offset-spec", "values": "rabbitmq:stream-filter", "sql": "amqp:sql-filter"}
    names |= {"fields": "amqp:properties-filter", "properties": "amqp:application-properties-filter"}
    key = lambda name: symbol("sql-filter" if name == "sql" else names[name])  # noqa: E731
    return Filter({key(name): Described(symbol(names[name]), value) for name, value in named.items()})


def test_a_stream_is_read_from_any_offset_or_time(peer, new_queue):
    address = f"/queues/{new_queue('stream')}"
    send(peer, address, "0", "1")
    time.sleep(1.1)
    between = timestamp(amqp091.now_ms())
    time.sleep(1.1)
    send(peer, address, "2", "3")
    for offset, expected in (("first", 0), (proton.ulong(1), 1), (between, 2), ("last", 3)):
        first = receiver(peer, address, options=filters(offset=offset)).receive()
        assert (text(first), first.annotations["x-stream-offset"]) == (str(expected), expected)
    link = receiver(peer, address, 1, options=filters(offset="next"))
    send(peer, address, "4")
    assert take(link, 1) == ["4"]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"fields": {symbol("subject"): "odd"}}, "1 3 5"),
        ({"fields": {symbol("subject"): "&p:ev"}, "properties": {"n": 4}}, "4"),
        ({"properties": {"city": "&s:-3"}}, "3"),
        ({"sql": "n > 1 AND n * 2 <= 8 AND p.subject = 'even'"}, "2 4"),
        ({"sql": "city LIKE 'c_ty-5' OR city IN ('city-0', 'nowhere')"}, "0 5"),
        ({"sql": "missing IS NULL AND NOT (n % 5 <> 0)"}, "0 5"),
    ],
)
def test_filters_pick_from_a_stream(peer, new_queue, wanted, expected):
    address = f"/queues/{new_queue('stream')}"
    for n in range(6):
        send(peer, address, message(str(n), subject=["even", "odd"][n % 2], properties={"n": n, "city": f"city-{n}"}))
    link = receiver(peer, address, 10, options=filters(offset="first", **wanted))
    assert take(link, len(expected.split())) == expected.split()
    pause(peer)
    assert not link.fetcher.has_message


def test_a_filter_that_makes_no_sense_is_not_echoed(peer, new_queue):
    link = receiver(peer, f"/queues/{new_queue('stream')}", options=filters(offset="first", sql="n >"))
    echoed = link.remote_source.filter
    echoed.rewind()
    echoed.next()
    assert list(echoed.get_object()) == ["rabbitmq:stream-offset-spec"]


def test_a_silent_client_is_kept_alive_as_it_asks(stream_broker, queue):
    with connected(stream_broker, heartbeat=2) as peer:
        pause(peer, 4)
        assert send(peer, f"/queues/{queue}", "a") == [Delivery.ACCEPTED]


def cause_of_end(peer, link):
    """RabbitMQ ends the session, and Leveret only the link."""
    with contextlib.suppress(proton.LinkException):
        peer.wait(lambda: link.remote_condition or link.session.remote_condition)
    return (link.remote_condition or link.session.remote_condition).name


def test_logins_vhosts_and_permissions(stream_broker):
    api, name = Api(stream_broker.http_url()), unique("limited")
    api.put(f"vhosts/{name}")
    api.add_user(name, vhost=name, configure="", write="", read="^readable$")
    api.put(f"permissions/{name}/guest", {"configure": ".*", "write": ".*", "read": ".*"})
    for queue in ("readable", "secret"):
        api.put(f"queues/{name}/{queue}", {"durable": True})
    with refused("amqp:unauthorized-access"), connected(stream_broker, name, "wrong"):
        pass
    with pytest.raises(proton.ConnectionException), connected(stream_broker, name, name) as peer:
        pause(peer)
    for kind, queue in (("receiver", "secret"), ("sender", "readable")):
        with connected(stream_broker, name, name, virtual_host=f"vhost:{name}") as peer:
            receiver(peer, "/queues/readable")
            link = getattr(peer.container, f"create_{kind}")(peer.conn, f"/queues/{queue}")
            assert cause_of_end(peer, link) == "amqp:unauthorized-access"


def test_a_guest_may_log_in_anonymously(stream_broker, queue):
    with connected(stream_broker, allowed_mechs="ANONYMOUS") as peer:
        assert send(peer, f"/queues/{queue}", "a") == [Delivery.ACCEPTED]


def test_another_users_id_is_refused(peer, queue, channel):
    assert send(peer, f"/queues/{queue}", message("own", user_id=b"guest")) == [Delivery.ACCEPTED]
    with refused("amqp:unauthorized-access"):
        send(peer, f"/queues/{queue}", message("forged", user_id=b"other"))
    assert bodies(drain(channel, queue)) == ["own"]


def test_the_api_lists_and_closes_a_connection(stream_broker, peer):
    api, found = Api(stream_broker.http_url()), []

    def is_listed():
        found[:] = [it for it in api.get("connections") if it.get("container_id") == peer.container.container_id]
        return found

    eventually(is_listed)
    assert (found[0]["protocol"], found[0]["user"]) == ("AMQP 1-0", "guest")
    api.delete(f"connections/{quote(found[0]['name'], safe='')}")
    with pytest.raises(ConnectionClosed):
        pause(peer, PATIENCE_SECONDS)


def test_what_was_accepted_survives_a_kill(node: Node, queue_type):
    Api(node.http_url()).put("queues/%2F/q", {"durable": True, "arguments": {"x-queue-type": queue_type}})
    with connected(node) as peer:
        send(peer, "/queues/q", *numbered(20))
        node.kill()
    node.start()
    with connected(node) as peer:
        assert take(receiver(peer, "/queues/q", 20), 20) == numbered(20)
