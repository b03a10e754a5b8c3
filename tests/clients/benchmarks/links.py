"""How fast a shovel and a federated exchange move a backlog between two brokers, and how soon links run again."""

import argparse
import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from pika.spec import Basic

from benchmarks.brokers import Broker, leveret
from harness.api import Api
from harness.client import declare, eventually, ready_count
from harness.node import Node
from harness.rabbitmq import RabbitMQ
from harness.site import Site, dashed, site_on, state_of
from harness.wire import Wire, publish_frames

BODY_BYTES = 1024
BATCH = 1000
POLL_SECONDS = 0.02


def preload(site: Site, exchange: str, count: int) -> None:
    batch = b"".join(publish_frames("in", os.urandom(BODY_BYTES), exchange=exchange) for _ in range(BATCH))
    with Wire.opened(site.url, confirms=True) as wire:
        confirmed = 0
        for sent in range(BATCH, count + 1, BATCH):
            wire.send(batch)
            while confirmed < (sent if sent == count else sent - BATCH):
                ack = wire.expect(Basic.Ack)
                confirmed = ack.delivery_tag if ack.multiple else confirmed + 1


def rate_of_arrival(site: Site, count: int) -> float:
    """From the first message on, so that the time to start a link is left out."""
    eventually(lambda: ready_count(site.channel, "out"), "the first message")
    began, early = time.monotonic(), ready_count(site.channel, "out")
    while (arrived := ready_count(site.channel, "out")) < count:
        time.sleep(POLL_SECONDS)
    assert arrived == count, f"{arrived - count} messages came twice"
    return (count - early) / (time.monotonic() - began)


def shovel(near: Site, far: Site, count: int) -> float:
    declare(near.channel, "out")
    declare(far.channel, "in")
    preload(far, "", count)
    near.shovel(src_uri=far.url, src_queue="in", dest_queue="out", reconnect_delay=5)
    return rate_of_arrival(near, count)


def federated_exchange(near: Site, far: Site, count: int) -> float:
    """The link is set up and taken away again, which leaves its queue upstream to collect the backlog."""
    for site in (near, far):
        site.channel.exchange_declare("news", "direct", durable=True)
    near.channel.queue_bind(declare(near.channel, "out"), "news", "in")
    near.upstream("far", far.url, resource_cleanup_mode="never", reconnect_delay=5)
    near.federate("^news$")
    eventually(lambda: far.api.get(f"exchanges/{far.vhost}/news/bindings/source"), "the binding upstream")
    [queue] = [it["name"] for it in far.api.get(f"queues/{far.vhost}")]
    eventually(lambda: far.channel.queue_declare(queue, passive=True).method.consumer_count, "the link")
    near.api.delete(f"policies/{near.vhost}/federate")
    eventually(lambda: not far.channel.queue_declare(queue, passive=True).method.consumer_count, "the link to end")
    preload(far, "news", count)
    near.federate("^news$")
    return rate_of_arrival(near, count)


def rates(
    pair: tuple[Broker, Broker], case: Callable[[Site, Site, int], float], count: int, rounds: int
) -> list[float]:
    found = []
    for _ in range(rounds):
        with site_on(pair[0]) as near, site_on(pair[1]) as far:
            found.append(case(near, far, count))
    return found


def report_restart(near: Node, far: Node, count: int, rounds: int) -> None:
    """Half are shovels, and a quarter each federated exchanges and queues. Each has a connection to the other node."""
    here = {"vhost": "/", "durable": True}
    shovels = [
        dashed({"src_uri": far.url(), "src_queue": f"in{it}", "dest_uri": "amqp://", "dest_queue": f"out{it}"})
        for it in range(count - count // 4 * 2)
    ]
    parameters = [("shovel", str(number), value) for number, value in enumerate(shovels)]
    parameters.append(("federation-upstream", "far", {"uri": far.url()}))
    names = [f"federated{number}" for number in range(count // 4)]
    definitions = {
        "parameters": [{"vhost": "/", "component": kind, "name": name, "value": it} for kind, name, it in parameters],
        "policies": [{"vhost": "/", "name": "f", "pattern": "^fed", "definition": {"federation-upstream": "far"}}],
        "exchanges": [here | {"name": name, "type": "topic"} for name in names],
        "queues": [here | {"name": name} for name in names],
        "bindings": [
            {"vhost": "/", "source": name, "destination": name, "destination_type": "queue", "routing_key": "#"}
            for name in names
        ],
    }

    def all_run() -> bool:
        time.sleep(POLL_SECONDS)
        api = Api(near.http_url())
        links = api.get("shovels?columns=state") + api.get("federation-links?columns=status")
        return [state_of(link) for link in links] == ["running"] * count

    Api(near.http_url()).post("definitions", definitions)
    eventually(all_run, "the links")
    for how in (near.stop, near.kill):
        times = []
        for _ in range(rounds):
            how()
            began = time.monotonic()
            near.start()
            eventually(all_run, "the links")
            times.append(time.monotonic() - began)
        print(f"{count} links run again after a {how.__name__}: median {median(times):.2f} s, worst {max(times):.2f} s")
    print(f"their node takes {near.resident_mib()} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/links", description=__doc__)
    parser.add_argument("--dir", default="/var/tmp", help="where the brokers keep their data meanwhile")
    parser.add_argument("--thousands", type=int, default=200, help="of messages in each backlog")
    parser.add_argument("--links", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without RabbitMQ, whose script RABBITMQ_SERVER names")
    options = parser.parse_args()

    starts: list[Callable[[Path], contextlib.AbstractContextManager[Broker]]] = [leveret, RabbitMQ]
    medians: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory(dir=options.dir) as home:
        for start in starts[: 1 if options.alone else 2]:
            with start(Path(home, f"{start.__name__}-near")) as near, start(Path(home, f"{start.__name__}-far")) as far:
                overview = Api(near.http_url()).get("overview")
                for case in (shovel, federated_exchange):
                    found = rates((near, far), case, options.thousands * BATCH, options.rounds)
                    medians.setdefault(case.__name__, []).append(median(found))
                    figures = f"median {median(found):.0f} messages a second, from {min(found):.0f} to {max(found):.0f}"
                    print(f"{overview['product_name']} {overview['product_version']}, {case.__name__}: {figures}")
                if isinstance(near, Node) and isinstance(far, Node):
                    report_restart(near, far, options.links, options.rounds)
    for name, (own, *theirs) in medians.items():
        for rate in theirs:
            print(f"{name}: {own / rate:.1f} times RabbitMQ's rate")


main()
