"""The web UI, in Chromium. LEVERET_SCREENSHOTS names a folder in which to save a picture of every page."""

import contextlib
import json
import os
import re
import threading
from collections.abc import Callable, Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest
from pika.exceptions import ConnectionClosedByBroker

from harness.api import Api, escaped
from harness.client import (
    await_ready_count,
    bodies,
    confirming,
    connected,
    dead_letters_to,
    declare,
    drain,
    eventually,
    get,
    marked,
    numbered,
    publish,
    pump,
)
from harness.cluster import Cluster
from harness.node import Node
from harness.standby import catch_up
from harness.tokens import SigningKey
from web_ui import ORDERS, Tab, chromium, expect, shop_pages, stock_shop, trading

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

SCREENSHOTS = os.environ.get("LEVERET_SCREENSHOTS")
HOSTILE = "<img src=x onerror=alert(1)>\"'/a%2F?b#c&d\\ é\nend"


@pytest.fixture(scope="module")
def browser() -> Iterator[Any]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_tab(browser: Any, new_node: object, new_cluster: object, new_sites: object) -> Iterator[Callable[..., Tab]]:
    """Asks for the makers of nodes so that tabs close before their nodes do."""
    with contextlib.ExitStack() as cleanup:
        yield lambda node, **options: cleanup.enter_context(
            contextlib.closing(Tab(browser, node.http_url(), **options))
        )


@pytest.fixture
def tab(node: Node, new_tab: Callable[..., Tab]) -> Tab:
    tab = new_tab(node)
    tab.log_in()
    return tab


@pytest.fixture
def api(node: Node) -> Api:
    return Api(node.http_url())


def test_every_page_shows_in_both_themes_and_in_a_narrow_window(new_cluster, new_tab):
    cluster: Cluster = new_cluster()
    cluster.start()
    node = cluster.nodes[0]
    api, tab = Api(node.http_url()), new_tab(node)

    def look(name: str) -> None:
        backgrounds = set()
        for theme, width in [("light", 420), ("dark", 1360), ("light", 1360)]:
            tab.page.emulate_media(color_scheme=theme)
            tab.page.set_viewport_size({"width": width, "height": 850})
            backgrounds.add(tab.page.evaluate("getComputedStyle(document.body).backgroundColor"))
            assert tab.page.evaluate("document.documentElement.scrollWidth") <= width, name
            if SCREENSHOTS:
                picture = Path(SCREENSHOTS, f"{name}-{theme if width > 420 else 'narrow'}.png")
                tab.page.set_viewport_size({"width": width, "height": tab.page.evaluate("document.body.scrollHeight")})
                tab.page.screenshot(path=picture)
        assert len(backgrounds) == 2
        assert not re.search(r"undefined|NaN|null|\[object", tab.page.inner_text("body")), name

    stock_shop(api, node.url())
    tab.page.goto(tab.origin)
    tab.shows("Log in")
    look("login")
    with trading(node.url()):
        eventually(lambda: api.get(ORDERS)["consumer_details"], "the consumer")
        tab.log_in()
        for chart, figure in [("Message rates", r"Publish[1-9]"), ("Confirm latency", r"Median\d.* [µm]?s")]:
            expect(tab.card(chart)).to_contain_text(re.compile(figure))
        for name, (path, title) in shop_pages(api).items():
            tab.open(path, title)
            if SCREENSHOTS and tab.main.locator("figure").count():
                tab.page.wait_for_timeout(52_000 if name == "overview" else 4000)  # for the charts to fill
            if name == "messages":
                tab.main.locator("summary").first.click()
            look(name)
        tab.open("policies", "Policies")
        tab.click("Edit", tab.row("mail"))
        look("dialog")


def test_a_chosen_theme_beats_the_system_and_is_remembered(tab):
    tab.page.get_by_label("Theme").select_option("Dark")
    tab.page.reload()
    tab.shows("Overview")
    expect(tab.page.locator("body")).to_have_css("background-color", "rgb(14, 17, 20)")


def test_it_works_under_a_path_prefix(new_node, new_tab):
    node = new_node("management.path_prefix = /broker")
    node.start()
    tab = new_tab(node)
    tab.origin += "/broker"
    tab.log_in()
    tab.open("exchanges/%2F/amq.topic", "amq.topic")


def test_percentiles_are_interpolated_within_buckets(tab):
    cases = [([0, 10, 0], 0.5), ([90, 10, 0], 0.95), ([0, 0, 3], 0.5), ([0, 0, 0], 0.5), ([-4, 9, 0], 0.5)]
    script = """async (cases) => {
        const { percentile } = await import("./parts/chart.js");
        return cases.map(([counts, share]) => percentile([100, 300], counts, share));
    }"""
    assert tab.page.evaluate(script, cases) == [200, 200, 300, None, None]


def test_a_login_needs_the_password_and_ends_by_logging_out_or_by_time(new_node, new_tab):
    node = new_node("management.login_session_timeout = 5")
    node.start()
    Api(node.http_url()).add_user("zoë", "management")
    tab = new_tab(node)
    tab.expected_errors = "401"
    tab.page.clock.install()
    tab.page.goto(tab.origin)
    tab.page.get_by_label("Username").fill("zoë")
    tab.click("Log in")
    expect(tab.page.get_by_role("alert")).to_contain_text(re.compile(r"\w"))

    tab.log_in("zoë", "zoë")
    tab.click("Log out")
    tab.shows("Log in")
    assert "Basic" not in tab.page.evaluate("JSON.stringify([sessionStorage, localStorage])")

    tab.log_in("zoë", "zoë")
    tab.page.clock.fast_forward("04:00")
    tab.page.reload()
    tab.shows("Overview")
    assert tab.page.context.cookies() == []
    tab.page.clock.fast_forward("01:01")
    expect(tab.main).to_contain_text("timed out")


def test_a_token_logs_in(new_node, new_tab, tmp_path):
    key = SigningKey(tmp_path)
    node = new_node(
        "auth_backends.1 = oauth2",
        "auth_oauth2.resource_server_id = rabbitmq",
        f"auth_oauth2.signing_keys.{key.id} = {key.public}",
    )
    node.start()
    tab = new_tab(node)
    tab.page.goto(tab.origin)
    tab.click("Use a token instead")
    tab.page.get_by_label("Access token").fill(key.token(sub="robin", scope="rabbitmq.tag:monitoring"))
    tab.click("Log in")
    tab.shows("Overview")
    expect(tab.page.get_by_role("complementary")).to_contain_text("robin")


@pytest.mark.parametrize(
    ("tag", "more"),
    [
        ("management", []),
        ("monitoring", ["Cluster", "Standby", "Shovels", "Federation"]),
        ("policymaker", ["Policies", "Shovels", "Federation", "Parameters"]),
    ],
)
def test_a_user_is_shown_what_its_tags_allow(node, api, new_tab, tag, more):
    api.add_user("sam", tag)
    tab = new_tab(node)
    tab.log_in("sam", "sam")
    pages = ["Overview", "Connections", "Channels", "Exchanges", "Queues", *more]
    links = tab.page.get_by_role("navigation").get_by_role("link")
    expect(links).to_have_text(pages)
    for title in pages:
        links.filter(has_text=title).click()
        tab.shows(title)
        expect(tab.page.get_by_role("button", name=re.compile("Drain|Rebalance|operator policy"))).to_have_count(0)
    tab.open("users", "Not allowed")

    tab.expected_errors = "401"
    tab.open("queues", "Queues")
    api.delete("users/sam")
    expect(tab.main).to_contain_text("no longer valid")


def test_messages_are_routed_got_and_purged(tab, api):
    tab.open("exchanges", "Exchanges")
    tab.act("New exchange", {"Name": "shop", "Type": "topic"})
    tab.shows("shop")
    tab.open("queues", "Queues")
    tab.act("New queue", {"Name": "orders", "Type": "quorum", "Arguments": {"x-max-length": "9"}})
    tab.shows("orders")
    assert api.get(ORDERS)["arguments"] == {"x-queue-type": "quorum", "x-max-length": 9}
    tab.act("Bind", {"From exchange": "shop", "Routing key": "order.*"})

    tab.main.get_by_role("link", name="shop").click()
    tab.shows("shop")
    for payload in ["first", "second"]:
        tab.act("Publish", {"Routing key": "order.new", "Payload": payload, "Headers": {"region": "north"}})
    tab.act("Unbind")
    tab.click("Publish")
    tab.submit()
    expect(tab.dialog).to_contain_text("no queue took it")
    tab.click("Cancel")
    tab.expected_errors = "404"  # a poll may meet what has just been deleted
    tab.act("Delete")
    tab.shows("Exchanges")

    tab.open(ORDERS, "orders")
    tab.act("Get", {"Afterwards": "Remove them"})
    expect(tab.dialog).to_contain_text(re.compile("region: north.*first"))
    tab.click("Close")
    tab.click("Purge")
    tab.click("Cancel")
    assert api.get(ORDERS)["messages"] == 1
    tab.act("Purge")
    assert api.get(ORDERS)["messages"] == 0
    tab.act("Delete")
    expect(tab.main).to_contain_text("No queues.")
    assert api.request("GET", "exchanges/%2F/shop").status == 404


def test_a_refusal_shows_its_reason_and_keeps_the_form(tab, api):
    tab.expected_errors = "400"
    tab.open("policies", "Policies")
    tab.click("New policy")
    tab.fill({"Name": "cap", "Pattern": "(", "Definition": {"max-length": "many"}})
    tab.submit()
    expect(tab.dialog.get_by_role("alert")).to_have_text("max-length must be a number.")
    tab.dialog.get_by_label("Value").last.fill("5")
    tab.submit()
    body = {"pattern": "(", "definition": {"max-length": 5}}
    expect(tab.dialog.get_by_role("alert")).to_have_text(api.request("PUT", "policies/%2F/cap", body).json["reason"])
    expect(tab.dialog.get_by_label("Name")).to_have_value("cap")


def test_dead_letters_are_browsed_untouched_and_moved_back(node, tab):
    with connected(node.url()) as connection:
        channel = confirming(connection)
        declare(channel, "dead")
        declare(channel, "work", "quorum", **dead_letters_to("dead"))
        publish(channel, "work", numbered(25))
        for _ in range(25):
            channel.basic_reject(get(channel, "work").tag, requeue=False)
        await_ready_count(channel, "dead", 25)

        tab.open("queues/%2F/dead/messages", "dead")
        payloads = tab.main.locator("summary code")
        expect(payloads).to_have_text(numbered(20))
        payloads.first.click()
        expect(tab.row("rejected").get_by_role("link", name="work")).to_be_visible()
        tab.click("Next")
        expect(payloads).to_have_text(numbered(5, 20))
        tab.click("Previous")
        expect(payloads).to_have_text(numbered(20))

        tab.act("Move dead letters back", {"At most": "22"})
        expect(tab.page.get_by_role("status")).to_have_text("Moved 22 messages back.")
        expect(payloads).to_have_text(numbered(3, 22))
        assert bodies(drain(channel, "work")) == numbered(22)
        assert marked(drain(channel, "dead")) == numbered(3, 22)


def test_a_connection_is_closed(node, tab):
    tab.expected_errors = "404"
    with connected(node.url()) as connection:
        tab.open("connections", "Connections")
        tab.row("guest").get_by_role("link").click()
        tab.act("Close")
        with pytest.raises(ConnectionClosedByBroker):
            pump(connection, lambda: False, "the close")
    expect(tab.main).to_contain_text("No connections.")


def test_users_vhosts_and_permissions_are_managed(node, tab, api):
    tab.open("vhosts", "Virtual hosts")
    tab.act("New virtual host", {"Name": "shop", "Default queue type": "quorum", "Protect it from deletion": True})
    tab.shows("shop")
    tab.open("users", "Users")
    tab.act("New user", {"Name": "sam", "Password": "pw", "Password again": "pw"})
    tab.act("Set permission", {"Virtual host": "shop", "Configure": "^sam"})
    tab.act("Set topic permission", {"Virtual host": "shop", "Write": "^a"})
    tab.act("Edit", {"Tags": "management, monitoring"}, tab.main.locator(".heading"))
    sam = Api(api.url, "sam", "pw")
    assert sam.get("whoami")["tags"] == ["management", "monitoring"]
    sam.put("queues/shop/sam.1", {"durable": True})
    assert sam.get("queues/shop/sam.1")["type"] == "quorum"
    assert sam.request("PUT", "queues/shop/other", {"durable": True}).status == 401
    assert [each["write"] for each in api.get("topic-permissions")] == ["^a"]
    for title in ["Topic permissions", "Permissions"]:
        tab.act("Clear", within=tab.card(title))
    assert api.get("topic-permissions") == api.get("users/sam/permissions") == []
    tab.expected_errors = "404|412"
    tab.act("Delete")
    tab.shows("Users")

    tab.open("vhosts/shop", "shop")
    tab.click("Delete")
    tab.submit()
    expect(tab.dialog.get_by_role("alert")).to_contain_text("protected")
    tab.click("Cancel")
    tab.act("Edit", {"Protect it from deletion": False}, tab.main.locator(".heading"))
    tab.act("Delete")
    assert [each["name"] for each in api.get("vhosts") + api.get("users")] == ["/", "guest"]


POLICY = {"Name": "it", "Pattern": "^a", "Definition": {"max-length": "7"}}
UPSTREAM = {"Name": "it", "Component": "federation-upstream", "Value": '{"uri": "amqp://u:secret@127.0.0.1"}'}


def test_settings_are_made_changed_and_deleted(tab, api):
    kinds = [
        ("Policies", "Policies", "policies", POLICY, "Priority", "77"),
        ("Policies", "Operator policies", "operator-policies", POLICY, "Priority", "77"),
        ("Limits", "Virtual host limits", "vhost-limits", {"Value": "5"}, "Value", "77"),
        ("Limits", "User limits", "user-limits", {"Value": "5"}, "Value", "77"),
        ("Parameters", "Parameters", "parameters", UPSTREAM, "Value", '{"uri": "amqp://u:secret@127.0.0.1:77"}'),
        ("Parameters", "Global parameters", "global-parameters", {"Name": "it", "Value": "[1]"}, "Value", "77"),
    ]
    for page, title, route, fields, label, changed in kinds:
        before = api.get(route)
        tab.open(page.lower(), page)
        card = tab.card(title)
        tab.act(card.get_by_role("button", name="New").inner_text(), fields)
        row = card.get_by_role("row").filter(has_text=re.compile("^it|max-connections"))
        tab.act("Edit", {label: changed}, row)
        expect(row).to_contain_text("77")
        expect(row).not_to_contain_text("secret")
        [made] = [each for each in api.get(route) if each not in before]
        assert "77" in json.dumps(made)
        tab.act("Delete", within=row)
        assert api.get(route) == before


def test_a_shovel_is_defined_watched_paused_and_edited_without_showing_its_password(tab, api, node):
    api.put("users/mover", {"password": "secret", "tags": ""})
    api.put("permissions/%2F/mover", dict.fromkeys(["configure", "write", "read"], ".*"))
    uri = node.url("mover", "secret")
    tab.open("shovels", "Shovels")
    ends = {"Source URI": uri, "Source queue": "in", "Destination URI": "amqp://", "Destination queue": "out"}
    tab.act("New shovel", {"Name": "it"} | ends | {"Further keys": {"src-prefetch-count": "7"}})
    status = tab.card("Shovels")
    for button, state in [("Pause", "stopped"), ("Resume", "running")]:
        tab.click(button, status)
        expect(status).to_contain_text(state)
    tab.click("Edit", tab.card("Definitions"))
    assert "secret" not in tab.page.content() + tab.dialog.get_by_label("Source URI").input_value()
    tab.fill({"Destination queue": "elsewhere"})
    tab.submit()
    expect(status).to_contain_text("elsewhere")
    value = api.get("parameters/shovel/%2F/it")["value"]
    assert (value["src-uri"], value["src-prefetch-count"]) == (uri, 7)
    tab.act("Delete", within=tab.card("Definitions"))
    expect(status).not_to_contain_text("elsewhere")


def test_an_upstream_is_defined_and_its_link_says_what_is_wrong(tab, api, node):
    api.put("policies/%2F/f", {"pattern": "^amq.topic$", "definition": {"federation-upstream-set": "all"}})
    tab.open("federation", "Federation")
    tab.act("New upstream", {"Name": "it", "URI": node.url("nobody", "secret")})
    expect(tab.card("Links")).to_contain_text("ACCESS_REFUSED")
    assert "secret" not in tab.page.content()


def test_definitions_are_exported_and_imported(tab, api, tmp_path):
    api.put(ORDERS, {"durable": True})
    tab.open("definitions", "Definitions")
    with tab.page.expect_download() as download:
        tab.act("Export")
    api.delete(ORDERS)
    (tmp_path / "broken.json").write_text("{")
    tab.expected_errors = "400"
    tab.click("Import")
    for file, outcome in [(tmp_path / "broken.json", "alert"), (download.value.path(), "status")]:
        tab.dialog.get_by_label("File").set_input_files(file)
        tab.submit()
        expect(tab.page.get_by_role(outcome).filter(has_text=re.compile("JSON|Imported"))).to_be_visible()
    assert api.get(ORDERS)["durable"]

    mirrored = {"vhost": "/", "name": "ha", "pattern": "", "definition": {"ha-mode": "all", "max-length": 1}}
    (tmp_path / "old.json").write_text(json.dumps({"policies": [mirrored]}))
    tab.click("Import")
    tab.dialog.get_by_label("File").set_input_files(tmp_path / "old.json")
    tab.submit()
    expect(tab.dialog.filter(has_text="1 warning")).to_contain_text("ha-mode")


def test_the_cluster_page_drains_revives_and_shows_a_lost_node(new_cluster, new_tab):
    cluster: Cluster = new_cluster()
    cluster.start()
    first, _, third = cluster.nodes
    api, tab = Api(first.http_url()), new_tab(first)
    api.put(ORDERS, {"durable": True, "arguments": {"x-queue-type": "quorum"}})
    cluster.await_whole()
    tab.log_in()
    tab.open(ORDERS, "orders")
    replicas = tab.card("Replicas").locator("tbody tr")
    tab.act("Remove", within=replicas.filter(has_text=third.name))
    expect(replicas).to_have_count(2)
    tab.act("Add replica")
    expect(replicas).to_have_count(3)
    cluster.await_whole()

    tab.open("cluster", "Cluster")
    row = tab.card("Nodes").get_by_role("row").filter(has_text=first.name)
    for verb, duty in [("Drain", "drained"), ("Revive", "serving")]:
        tab.act(verb, within=row)
        expect(row).to_contain_text(duty)
        tab.open("", "Overview")
        expect(tab.main.get_by_text(f"{first.name} takes no clients")).to_have_count(int(duty == "drained"))
        tab.open("cluster", "Cluster")
    tab.act("Rebalance")
    third.kill()
    expect(tab.row("orders")).to_contain_text(re.compile(f"degraded.*{third.name} · down"))
    tab.open("", "Overview")
    expect(tab.main).to_contain_text(f"{third.name} is down")


def test_a_standby_shows_its_lag_and_takes_over_and_the_old_primary_follows(new_sites, new_tab):
    sites = new_sites(round_trip_seconds=0)
    sites.start()
    Api(sites.a.http_url()).put(f"queues/%2F/{escaped(HOSTILE)}", {"durable": True})
    catch_up(sites.b)
    old, new = tabs = new_tab(sites.a), new_tab(sites.b)
    for tab in tabs:
        tab.log_in()
        tab.open("standby", "Standby")
    expect(old.card("Standbys of this site")).to_contain_text(sites.b.name)
    expect(new.row("onerror")).to_contain_text(re.compile(r"classic.*\d s"))
    new.act("Switch over")
    old.act("Demote")
    expect(old.main).to_contain_text(f"following {sites.b.name}")
    expect(new.card("Standbys of this site")).to_contain_text(sites.a.name)


def test_lag_is_counted_from_the_replica_that_has_most(tab, api):
    status = api.get("cluster")
    states = {"a": ("in_sync", 1500), "b": ("repairing", 266), "c": ("down", None)}
    status["metadata"]["replicas"] = [{"node": n, "state": s, "last_index": i} for n, (s, i) in states.items()]
    tab.page.route("**/api/cluster?*", lambda route: route.fulfill(json=status))
    tab.open("cluster", "Cluster")
    expect(tab.card("Metadata").locator(".badge")).to_have_text(["a", "b · repairing · 1,234 behind", "c · down"])
    expect(tab.main).to_contain_text("Replicas in repair1Greatest lag1,234")


def test_an_alarm_is_shown(tab, api):
    api.put("node-limits", {"disk_free_bytes": 2**60})
    expect(tab.main).to_contain_text("Disk alarm on test@127.0.0.1")


def test_hostile_names_stay_text_and_work_in_links_and_actions(tab, api):
    name = escaped(HOSTILE)
    queue_name = HOSTILE.replace("\n", "")  # a broker drops line breaks from the names of queues and exchanges
    queue = f"queues/{name}/{escaped(queue_name)}"
    api.put(f"vhosts/{name}", {"description": HOSTILE})
    api.add_user(HOSTILE, vhost=HOSTILE)
    api.put(queue, {"durable": True, "arguments": {HOSTILE: HOSTILE}})
    api.put(f"exchanges/{name}/{escaped(queue_name)}", {"type": "direct"})
    api.post(f"bindings/{name}/e/{escaped(queue_name)}/q/{escaped(queue_name)}", {"routing_key": HOSTILE})
    api.put(f"policies/{name}/{name}", {"pattern": "a\nb", "definition": {"dead-letter-exchange": HOSTILE}})

    def is_text() -> None:
        expect(tab.main).to_contain_text("<img src=x")
        expect(tab.page.locator("img")).to_have_count(1)

    tab.open("policies", "Policies")
    is_text()
    before = api.get("policies")
    tab.act("Edit", {"Priority": "3"})
    assert api.get("policies") == [before[0] | {"priority": 3}]

    tab.open(queue, queue_name)
    tab.act("Publish", {"Payload": HOSTILE, "Headers": {queue_name: queue_name, "x-death": "forged"}})
    tab.act("Unbind")
    assert len(api.get(f"{queue}/bindings")) == 1
    tab.main.get_by_role("link", name="Messages").click()
    expect(tab.main.locator("pre")).to_have_text(HOSTILE)
    is_text()

    tab.expected_errors = "404"
    lists = {"queues": "Queues", "exchanges": "Exchanges", "users": "Users", "vhosts": "Virtual hosts"}
    for route, title in lists.items():
        tab.open(route, title)
        is_text()
        count = len(api.get(route))
        tab.main.get_by_role("link", name="<img").click()
        tab.shows(queue_name if route in ("queues", "exchanges") else HOSTILE)
        is_text()
        tab.act("Delete")
        tab.shows(title)
        assert len(api.get(route)) == count - 1


def test_a_name_of_dots_reaches_no_other_object(tab):
    tab.open("queues/%2F/..", "Cannot show this page")
    expect(tab.main).to_contain_text("cannot address")


def test_the_keyboard_alone_is_enough(node, api, new_tab):
    tab = new_tab(node)
    keys = tab.page.keyboard

    def reach(text: str) -> None:
        for _ in range(60):
            keys.press("Tab")
            if tab.page.evaluate("document.activeElement.textContent") == text:
                expect(tab.page.locator(":focus")).to_have_css("outline-style", "solid")
                return keys.press("Enter")
        pytest.fail(f"Tab does not reach {text}")

    tab.page.goto(tab.origin)
    expect(tab.page.get_by_label("Username")).to_be_focused()
    keys.type("guest")
    keys.press("Tab")
    keys.type("guest\n")
    tab.shows("Overview")
    reach("Skip to content")
    expect(tab.page.get_by_role("heading", level=1)).to_be_focused()
    reach("Queues")
    tab.shows("Queues")
    reach("New queue")
    keys.type("orders\n")
    tab.shows("orders")
    reach("Publish")
    keys.type("hello")
    reach("Publish")
    expect(tab.page.get_by_role("status")).to_contain_text("Published")

    reach("Purge")
    expect(tab.dialog.get_by_role("button", name="Cancel")).to_be_focused()
    keys.press("Escape")
    expect(tab.main.get_by_role("button", name="Purge")).to_be_focused()
    assert api.get(ORDERS)["messages"] == 1
    tab.expected_errors = "404"
    reach("Delete")
    reach("Delete")
    tab.shows("Queues")
    assert api.get("queues") == []


def test_polling_leaves_focus_and_forms_alone(tab, api):
    api.put("queues/%2F/b", {"durable": True})
    tab.open("queues", "Queues")
    link = tab.main.get_by_role("link", name="b", exact=True)
    link.focus()
    api.put("queues/%2F/a", {"durable": True})
    expect(tab.main.get_by_role("link")).to_have_text(["a", "b"])
    expect(link).to_be_focused()

    tab.click("New queue")
    tab.page.keyboard.type("half")
    tab.await_polls("queues")
    tab.page.keyboard.type(" done")
    expect(tab.dialog.get_by_label("Name")).to_have_value("half done")


def test_polls_wait_for_each_other_and_for_a_hidden_tab_and_outlast_an_outage(node, new_tab):
    tab, held = new_tab(node), []
    tab.page.clock.install()
    tab.log_in()
    tab.open("queues", "Queues")
    hide = """(value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    with tab.page.expect_request_finished(lambda request: "/api/queues" in request.url):
        tab.page.get_by_label("Refresh").select_option("5 s")
    tab.page.route("**/api/queues?*", lambda route: held.append(route))
    tab.page.evaluate(hide, True)
    tab.page.clock.run_for("00:25")
    assert held == []
    tab.page.evaluate(hide, False)
    eventually(lambda: tab.page.title() and held, "a poll")
    tab.page.clock.run_for("00:25")
    assert len(held) == 1

    tab.expected_errors = "ERR_FAILED"
    held[0].abort()
    expect(tab.page.get_by_role("alert")).to_contain_text("does not answer")
    tab.shows("Queues")
    tab.page.unroute("**/api/queues?*")
    tab.page.clock.run_for("00:25")
    expect(tab.page.get_by_role("alert")).to_be_empty()


def test_ten_thousand_queues_are_read_a_page_at_a_time(node, tab, api):
    queues = [{"vhost": "/", "name": f"q{number:05}", "durable": True} for number in range(10_000)]
    for start in range(0, len(queues), 1000):
        api.post("definitions", {"queues": queues[start : start + 1000]})
    with connected(node.url()) as connection:
        publish(confirming(connection), "q07777", ["deep"])
    with tab.page.expect_response("**/api/queues?*page_size=50*") as listing:
        tab.open("queues", "Queues")
    assert len(listing.value.body()) < 30_000
    names = tab.main.get_by_role("link")
    expect(names).to_have_count(50)
    tab.click("Last")
    expect(tab.main).to_contain_text("9,951\N{EN DASH}10,000 of 10,000")
    tab.click("Ready")
    expect(names.first).to_have_text("q07777")
    tab.page.get_by_label("Filter queues").press_sequentially("q0999")
    expect(names).to_have_count(10)

    tab.expected_errors = "400"
    tab.page.get_by_label("Regex").check()
    tab.page.get_by_label("Filter queues").fill("q0999(")
    expect(tab.main.get_by_role("alert")).to_be_visible()
    tab.page.keyboard.type("8|9)$")
    expect(names).to_have_count(2)
    tab.page.reload()
    expect(names).to_have_count(2)
    tab.open("cluster", "Cluster")
    expect(tab.main).to_contain_text("500 of 10,000")


OTHER_SITE = """<!doctype html><iframe id="framed" src="NODE/"></iframe>
<form method="post" enctype="multipart/form-data" action="NODE/api/definitions">
<input name="file" value='{"vhosts": [{"name": "by-form"}]}'></form>
<script>
const body = '{"vhosts": [{"name": "by-fetch"}]}', credentials = "include";
window.outcomes = Promise.allSettled([
    fetch("NODE/api/users", { credentials }),
    fetch("NODE/api/vhosts/by-put", { method: "PUT", credentials }),
    fetch("NODE/api/definitions", { method: "POST", mode: "no-cors", credentials, body }),
]).then((all) => all.map(({ status }) => status));
</script>"""


def test_another_sites_page_cannot_act_through_a_logged_in_browser(node, api, new_tab, tmp_path):
    # Besides the UI's login, the browser has been given the password at its own prompt, and will send it unasked.
    tab = new_tab(node, http_credentials={"username": "guest", "password": "guest"})
    assert tab.page.goto(f"{tab.origin}/api/whoami").ok
    tab.expected_errors = "favicon|404"
    tab.log_in()
    (tmp_path / "index.html").write_text(OTHER_SITE.replace("NODE", tab.origin))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        other = tab.page.context.new_page()
        other.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    assert other.evaluate("outcomes")[:2] == ["rejected", "rejected"]
    assert other.frames[1].url.startswith("chrome-error:")
    with other.expect_response("**/api/definitions") as form:
        other.evaluate("document.forms[0].submit()")
    assert "another site" in form.value.text()
    assert [vhost["name"] for vhost in api.get("vhosts")] == ["/"]
