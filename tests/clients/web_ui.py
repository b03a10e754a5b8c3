"""Chromium on the web UI, and a small shop's worth of things for it to show.

Playwright is imported only when it is used, since the quick tests are collected without it.
"""

import contextlib
import json
import math
import re
import shutil
import threading
import time
from collections.abc import Iterator
from typing import Any

from pika import BasicProperties

from harness import PATIENCE_SECONDS
from harness.api import Api, escaped
from harness.client import confirming, connected, dead_letters_to, x_arguments

ORDERS = "queues/%2F/orders"


def expect(subject: Any) -> Any:
    from playwright import sync_api

    sync_api.expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    return sync_api.expect(subject)


@contextlib.contextmanager
def chromium() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "chromium is not on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


class Tab:
    """Fails on closing if a script has failed, the console has an error, or a request has left the node's origin."""

    def __init__(self, browser: Any, origin: str, **options: Any) -> None:
        self.origin = origin
        self.page = browser.new_context(viewport={"width": 1360, "height": 850}, **options).new_page()
        self.page.set_default_timeout(PATIENCE_SECONDS * 1000)
        self.requests: list[str] = []
        self.errors: list[str] = []
        self.expected_errors = ""  # a pattern; Chromium logs every request that fails
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        self.main, self.dialog = self.page.get_by_role("main"), self.page.get_by_role("dialog")

    def close(self) -> None:
        self.page.context.close()
        faults = [url for url in self.requests if not f"{url}/".removeprefix("blob:").startswith(f"{self.origin}/")]
        faults += [line for line in self.errors if not re.search(self.expected_errors or "^$", line)]
        assert not faults, faults

    def log_in(self, user: str = "guest", password: str = "guest") -> None:
        self.page.goto(self.origin)
        self.page.get_by_label("Username").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.click("Log in")
        self.shows("Overview")

    def open(self, path: str, title: str) -> None:
        self.page.goto(f"{self.origin}/#/{path}")
        self.shows(title)

    def shows(self, title: str) -> None:
        expect(self.page.get_by_role("heading", level=1)).to_have_text(title)

    def card(self, title: str) -> Any:
        return self.page.get_by_role("region", name=title, exact=True)

    def row(self, text: str) -> Any:
        return self.main.get_by_role("row").filter(has_text=text)

    def click(self, button: str, within: Any = None) -> None:
        (within or self.page).get_by_role("button", name=button, exact=True).click()

    def fill(self, fields: dict[str, Any]) -> None:
        """By label. A dictionary is for a list of keys and values."""
        for label, value in fields.items():
            if isinstance(value, dict):
                group = self.dialog.get_by_role("group", name=label)
                for key, text in value.items():
                    self.click("Add entry", group)
                    group.get_by_label("Key").last.fill(key)
                    group.get_by_label("Value").last.fill(text)
            elif (field := self.dialog.get_by_label(label, exact=True)).evaluate("field => field.tagName") == "SELECT":
                field.select_option(value)
            elif isinstance(value, bool):
                field.set_checked(value)
            else:
                field.fill(value)

    def act(self, button: str, fields: dict[str, Any] | None = None, within: Any = None) -> None:
        """Opens a dialog, fills it in and submits it, which must succeed."""
        self.click(button, within or self.main)
        self.fill(fields or {})
        self.submit()
        expect(self.dialog.locator("form")).to_have_count(0)

    def submit(self) -> None:
        self.dialog.locator("button.primary").click()

    def await_polls(self, route: str, count: int = 2) -> None:
        for _ in range(count):
            with self.page.expect_response(lambda response: f"/api/{route}" in response.url):
                pass


def stock_shop(api: Api, url: str) -> None:
    api.put("global-parameters/cluster_name", {"value": "shop-production"})
    api.put("vhosts/staging", {"description": "Before a release", "tags": "test", "default_queue_type": "quorum"})
    api.put("exchanges/%2F/shop", {"type": "topic", "durable": True})
    queues = {
        "orders": x_arguments(queue_type="quorum", **dead_letters_to("orders.dead")),
        "orders.dead": x_arguments(queue_type="quorum"),
        "payments": x_arguments(queue_type="quorum", delivery_limit=5),
        "emails": x_arguments(message_ttl=86_400_000),
        "audit": x_arguments(queue_type="stream", max_age="7D"),
    }
    for name, arguments in queues.items():
        api.put(f"queues/%2F/{name}", {"durable": True, "arguments": arguments})
    for name, key in {"orders": "order.*", "payments": "payment.*", "emails": "user.*", "audit": "*.paid"}.items():
        api.post(f"bindings/%2F/e/shop/q/{name}", {"routing_key": key})
    api.add_user("checkout", configure="^$", write="^shop$")
    api.add_user("grafana", "monitoring", vhost=None)
    api.put("topic-permissions/%2F/checkout", {"exchange": "shop", "write": r"^order\.", "read": ".*"})
    api.put("policies/%2F/mail", {"pattern": "^emails$", "apply-to": "queues", "definition": {"max-length": 500_000}})
    cap = {"pattern": ".*", "apply-to": "quorum_queues", "definition": {"max-length-bytes": 10**10}}
    api.put("operator-policies/%2F/cap", cap)
    api.put("vhost-limits/staging/max-queues", {"value": 1000})
    api.put("user-limits/checkout/max-connections", {"value": 200})
    east = url.replace("guest:guest", "link:secret")
    api.put("parameters/federation-upstream/staging/east", {"value": {"uri": east}})
    api.put("parameters/federation-upstream/staging/production", {"value": {"uri": "amqp:///%2F"}})
    api.put("policies/staging/copy", {"pattern": "^amq.topic$", "definition": {"federation-upstream-set": "all"}})
    sample = {"src-uri": "amqp://", "src-exchange": "shop", "src-exchange-key": "*.paid"}
    sample |= {"dest-uri": "amqp:///staging", "dest-queue": "paid"}
    api.put("parameters/shovel/%2F/sample", {"value": sample})
    with connected(url) as connection:
        channel = confirming(connection)
        for number in range(6):
            body = json.dumps({"order": 48210 + number, "items": [{"sku": "TEA-250", "count": number + 1}]})
            properties = BasicProperties("application/json", headers={"region": "north"}, delivery_mode=2)
            channel.basic_publish("shop", "order.placed", body, properties)
        for _, (delivery, _, _) in zip(range(6), channel.consume("orders"), strict=False):
            channel.basic_reject(delivery.delivery_tag, requeue=False)
        channel.cancel()


@contextlib.contextmanager
def trading(url: str) -> Iterator[None]:
    """Orders come in waves, and are taken at an even pace."""
    stop = threading.Event()

    def sell() -> None:
        with connected(url) as connection:
            confirmed, unconfirmed = confirming(connection), connection.channel()
            while not stop.wait(0.1 - time.monotonic() % 0.1):
                for _ in range(round(20 + 10 * math.sin(time.monotonic() / 4))):
                    unconfirmed.basic_publish("shop", "order.placed", b"{}")
                confirmed.basic_publish("shop", "order.paid", b"{}", BasicProperties(delivery_mode=2))

    def ship() -> None:
        with connected(url) as connection:
            channel = connection.channel()
            channel.basic_qos(prefetch_count=200)
            for delivery, _, _ in channel.consume("orders", inactivity_timeout=0.1):
                if delivery and delivery.delivery_tag % 75 == 0:
                    channel.basic_ack(delivery.delivery_tag, multiple=True)
                    stop.wait(0.1 - time.monotonic() % 0.1)
                if stop.is_set():
                    return

    threads = [threading.Thread(target=work) for work in (sell, sell, sell, ship)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def shop_pages(api: Api) -> dict[str, tuple[str, str]]:
    """The path and the title of every page, by a name for its picture."""
    channel = api.get(ORDERS)["consumer_details"][0]["channel_details"]
    titles = "Connections Channels Exchanges Queues Cluster Standby Users Policies Limits Parameters Shovels"
    titles += " Federation Definitions"
    return {
        "overview": ("", "Overview"),
        **{title.lower(): (title.lower(), title) for title in titles.split()},
        "connection": (f"connections/{escaped(channel['connection_name'])}", channel["connection_name"]),
        "channel": (f"channels/{escaped(channel['name'])}", channel["name"]),
        "exchange": ("exchanges/%2F/shop", "shop"),
        "queue": (ORDERS, "orders"),
        "messages": (f"{ORDERS}.dead/messages", "orders.dead"),
        "vhosts": ("vhosts", "Virtual hosts"),
        "user": ("users/checkout", "checkout"),
        "vhost": ("vhosts/%2F", "/"),
    }
