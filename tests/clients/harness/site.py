"""A vhost at one end of a shovel or a federation link."""

import contextlib
from collections.abc import Iterator
from typing import Any

from pika.adapters.blocking_connection import BlockingChannel

from harness.api import Api
from harness.client import Message, await_ready_count, confirming, connected, drain, eventually, unique
from harness.node import Node
from harness.rabbitmq import RabbitMQ


def dashed(keys: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("_", "-"): value for key, value in keys.items()}


def state_of(link: dict[str, Any]) -> str:
    return str(link.get("state") or link["status"])


class Site:
    """Keys are spelt with `_` for `-`. Links reconnect at once unless told otherwise."""

    def __init__(self, broker: Node | RabbitMQ, vhost: str, channel: BlockingChannel) -> None:
        self.api = Api(broker.http_url())
        self.vhost = vhost
        self.url = broker.url(vhost=vhost)
        self.direct = f"amqp:///{vhost}"
        self.channel = channel

    def shovel(self, name: str = "s", **keys: Any) -> None:
        """An end that is not given is here."""
        usual = {"src_uri": self.direct, "dest_uri": self.direct, "reconnect_delay": 0.1}
        self.api.put(f"parameters/shovel/{self.vhost}/{name}", {"value": dashed(usual | keys)})

    def upstream(self, name: str, uri: str, **keys: Any) -> None:
        value = dashed({"uri": uri, "reconnect_delay": 0.1} | keys)
        self.api.put(f"parameters/federation-upstream/{self.vhost}/{name}", {"value": value})

    def federate(self, pattern: str, **definition: Any) -> None:
        policy = {"pattern": pattern, "definition": dashed(definition or {"federation_upstream_set": "all"})}
        self.api.put(f"policies/{self.vhost}/federate", policy)

    def links(self) -> list[dict[str, Any]]:
        return [*self.api.get(f"shovels/{self.vhost}"), *self.api.get(f"federation-links/{self.vhost}")]

    def await_links(self, state: str = "running", count: int = 1, saying: str = "") -> list[dict[str, Any]]:
        """Until there are that many, and all are in that state."""
        links: list[dict[str, Any]] = []

        def holds() -> bool:
            links[:] = self.links()
            reasons = [link.get("reason") or link.get("error") or "" for link in links]
            return [state_of(link) for link in links] == [state] * count and all(saying in it for it in reasons)

        try:
            eventually(holds, f"{count} links to be {state} and say {saying!r}")
        finally:
            print(links)
        return links

    def take(self, queue: str, count: int) -> list[Message]:
        """Waits until the queue holds that many, and empties it."""
        await_ready_count(self.channel, queue, count)
        return drain(self.channel, queue)

    def connections(self) -> set[str]:
        """Those that links have made to this vhost."""
        listed = self.api.get(f"vhosts/{self.vhost}/connections")
        return {it["name"] for it in listed if "connection_name" in it["client_properties"]}


@contextlib.contextmanager
def site_on(broker: Node | RabbitMQ) -> Iterator[Site]:
    """In a new vhost, which takes its links with it afterwards."""
    vhost = unique("site")
    Api(broker.http_url()).put(f"vhosts/{vhost}")
    try:
        with connected(broker.url(vhost=vhost)) as connection:
            yield Site(broker, vhost, confirming(connection))
    finally:
        with contextlib.suppress(ConnectionError):
            Api(broker.http_url()).request("DELETE", f"vhosts/{vhost}")
