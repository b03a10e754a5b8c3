"""The ways that messages take: their queues and links, and the clients at either end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.api import Api
from harness.client import dead_letters_to, declare, eventually
from harness.cluster import channel_on
from harness.node import Node
from harness.site import dashed
from soak.clients import Consumer, Pace, Publisher, StreamReader
from soak.estate import Estate
from soak.ledger import Ledger
from soak.protocols import Amqp091, Amqp10, Route, Session, StreamProtocol

Seats = Sequence[tuple[Node, type[Session]]]

USUAL_PACE = Pace(max_burst=20, mean_pause_seconds=0.12)
# Slow enough that what nobody takes stays far below what counts as growth of a disk.
KEPT_PACE = Pace(max_burst=2, mean_pause_seconds=0.5)
LINK_PREFETCH = 50
# Far longer than any fault, so retention overtakes no reader.
RETENTION = {"max_age": "60s", "stream_max_segment_size_bytes": 1_000_000}


@dataclass
class Flow:
    """Its ledger bears the name of the queue in which it ends."""

    ledger: Ledger
    is_stream: bool
    publishers: list[Publisher]
    consumers: list[Consumer]


def lay_out(estate: Estate) -> list[Flow]:
    return [*within_the_cluster(estate), through_dead_letters(estate), *across_links(estate)]


def within_the_cluster(estate: Estate) -> list[Flow]:
    n0, n1, n2 = estate.cluster.nodes
    return [
        direct("classic-steady", "classic", n0, [(n1, Amqp091), (n2, Amqp10)], [(n0, Amqp10), (n2, Amqp091)]),
        direct("classic-mortal", "classic", n1, [(n0, Amqp091), (n1, Amqp10)], [(n0, Amqp091), (n2, Amqp10)]),
        direct(
            "quorum",
            "quorum",
            n1,
            [(n0, Amqp10), (n1, Amqp091), (n2, Amqp091)],
            [(n0, Amqp091), (n1, Amqp10), (n2, Amqp091)],
        ),
        direct(
            "stream",
            "stream",
            n2,
            [(n0, Amqp091), (n1, StreamProtocol), (n2, Amqp10)],
            [(n0, StreamProtocol), (n1, Amqp10), (n2, Amqp091)],
        ),
        # Only a queue that nobody takes from shows its whole order, and a copy that passes for a redelivery.
        direct("classic-kept", "classic", n1, [(n0, Amqp10)], []),
        direct("quorum-kept", "quorum", n2, [(n0, Amqp091)], []),
    ]


def direct(queue: str, queue_type: str, home: Node, publishing: Seats, consuming: Seats) -> Flow:
    is_classic, is_stream = queue_type == "classic", queue_type == "stream"
    declare_at(home, queue, queue_type, **(RETENTION if is_stream else {}))
    ledger, pace = Ledger(queue), USUAL_PACE if consuming else KEPT_PACE
    return Flow(
        ledger,
        is_stream,
        [Publisher(ledger, Route(queue), *at, is_classic=is_classic, pace=pace) for at in publishing],
        [(StreamReader if is_stream else Consumer)(ledger, *at, is_classic=is_classic) for at in consuming],
    )


def through_dead_letters(estate: Estate) -> Flow:
    declare_at(estate.steady, "expired")
    declare_at(estate.mortal, "expiring", message_ttl=300, **dead_letters_to("expired", at_least_once=True))
    return sent_on(estate.steady, Route("expiring"), estate.disposable, "expired")


def across_links(estate: Estate) -> list[Flow]:
    near, far = estate.steady, estate.far
    for node, queues in [(near, "to-push pulled heard jobs"), (far, "pushed to-pull jobs")]:
        for queue in queues.split():
            declare_at(node, queue)
    near_api, far_api = Api(near.http_url()), Api(far.http_url())
    # A short heartbeat, so that some outages count as cuts and some do not.
    far_uri, *near_uris = (f"{estate.link_uri(node)}?heartbeat=1" for node in (far, *estate.cluster.nodes))

    push = {"src_uri": "amqp://", "src_queue": "to-push", "dest_uri": far_uri, "dest_queue": "pushed"}
    put_link(near_api, "shovel", "push", **push)
    pull = {"src_protocol": "amqp10", "src_uri": far_uri, "src_address": "/queues/to-pull"}
    put_link(near_api, "shovel", "pull", **pull, dest_uri="amqp://", dest_queue="pulled")

    near_api.put("exchanges/%2F/news", {"type": "topic", "durable": True})
    near_api.post("bindings/%2F/e/news/q/heard", {"routing_key": "world.#"})
    for api, uri, federated in [(near_api, far_uri, "news"), (far_api, near_uris, "jobs")]:
        put_link(api, "federation-upstream", "other", uri=uri)
        api.put("policies/%2F/federate", {"pattern": f"^{federated}$", "definition": {"federation-upstream": "other"}})
    eventually(lambda: "news" in [it["source"] for it in far_api.get("bindings")], "the binding upstream")
    eventually(lambda: [it["status"] for it in near_api.get("federation-links")] == ["running"], "the federation link")

    return [
        sent_on(estate.mortal, Route("to-push"), far, "pushed"),
        sent_on(far, Route("to-pull"), near, "pulled"),
        sent_on(far, Route("world.today", "news"), estate.mortal, "heard"),
        sent_on(estate.disposable, Route("jobs"), far, "jobs"),
    ]


def sent_on(source: Node, route: Route, destination: Node, queue: str) -> Flow:
    ledger = Ledger(queue, may_repeat=True)
    publisher = Publisher(ledger, route, source, Amqp091, is_classic=False, pace=USUAL_PACE)
    return Flow(ledger, False, [publisher], [Consumer(ledger, destination, Amqp091)])


def declare_at(node: Node, queue: str, queue_type: str = "quorum", **features: Any) -> None:
    # A delivery limit would be a lawful way to lose a message.
    unlimited = {"delivery_limit": -1} if queue_type == "quorum" else {}
    with channel_on(node) as channel:
        declare(channel, queue, queue_type, **unlimited, **features)


def put_link(api: Api, component: str, name: str, **keys: Any) -> None:
    pace = {"reconnect_delay": 0.3, "src_prefetch_count" if component == "shovel" else "prefetch_count": LINK_PREFETCH}
    api.put(f"parameters/{component}/%2F/{name}", {"value": dashed(keys | pace)})
