"""Definitions: importing over HTTP and at the start, and carrying them to and from RabbitMQ."""

import json

import pytest

from harness.api import Api
from harness.client import confirming, connected, drain, publish
from harness.rabbitmq import RabbitMQ

V = {"vhost": "shop/eu"}
DURABLE = V | {"durable": True, "auto_delete": False}
SHOVEL = {"src-uri": "amqp://", "src-queue": "absent", "dest-uri": "amqp://", "dest-queue": "far"}
SITE = {
    "users": [
        {"name": "root", "password": "root", "tags": ["administrator"]},
        {"name": "till", "password": "pässword", "tags": ["management"], "limits": {"max-channels": 50}},
    ],
    "vhosts": [{"name": "shop/eu", "metadata": {"description": "tills", "tags": ["eu"]}}],
    "permissions": [V | {"user": "till", "configure": "^(?!amq\\.)", "write": ".*", "read": ".*"}],
    "topic_permissions": [V | {"user": "till", "exchange": "events", "write": "^{username}\\.", "read": ".*"}],
    "global_parameters": [{"name": "owner", "value": {"team": ["shop"]}}],
    "parameters": [
        V | {"component": "vhost-limits", "name": "limits", "value": {"max-queues": 30}},
        V | {"component": "shovel", "name": "out", "value": SHOVEL},
        V | {"component": "federation-upstream", "name": "up", "value": {"uri": "amqp://"}},
        V
        | {
            "component": "operator_policy",
            "name": "cap",
            "value": {"pattern": ".*", "apply-to": "queues", "priority": 0, "definition": {"max-length-bytes": 9999}},
        },
    ],
    "policies": [
        V
        | {"name": "ttl", "pattern": "^(?!amq\\.).*s$", "apply-to": "queues", "priority": 1}
        | {"definition": {"message-ttl": 600000}},
        V
        | {"name": "far", "pattern": "^far$", "apply-to": "exchanges", "priority": 0}
        | {"definition": {"federation-upstream-set": "all"}},
    ],
    "exchanges": [
        DURABLE | {"name": "events", "type": "topic", "internal": False, "arguments": {"alternate-exchange": "spare"}},
        DURABLE | {"name": "spare", "type": "headers", "internal": False, "arguments": {}},
    ],
    "queues": [
        DURABLE | {"name": "orders", "arguments": {"x-queue-type": "quorum", "x-delivery-limit": 5}},
        DURABLE | {"name": "log", "arguments": {"x-queue-type": "stream", "x-max-age": "7D"}},
        DURABLE | {"name": "urgent", "arguments": {"x-queue-type": "classic", "x-max-priority": 5}},
    ],
    "bindings": [
        V
        | {"source": "events", "destination": "orders", "destination_type": "queue"}
        | {"routing_key": "till.#", "arguments": {}},
        V
        | {"source": "spare", "destination": "urgent", "destination_type": "queue"}
        | {"routing_key": "", "arguments": {"x-match": "any", "level": 3}},
    ],
}


def essence(export):
    """What both brokers keep of SITE's things, in one order."""

    def keep(section, entry):
        if section != "vhosts":
            return entry
        # RabbitMQ 3.10 exports a vhost's name alone.
        metadata = entry.get("metadata", {})
        return [entry["name"], metadata.get("description", ""), metadata.get("tags", [])]

    def is_ours(entry):
        is_default = entry.get("name") in ("guest", "/", "internal_cluster_id", "cluster_tags", "cluster_name")
        is_the_shovels = entry.get("name") in ("absent", "far") and "durable" in entry
        return not is_default and not is_the_shovels and entry.get("user") != "guest"

    sections = {section: [keep(section, entry) for entry in export[section] if is_ours(entry)] for section in SITE}
    return {key: sorted(json.dumps(it, sort_keys=True) for it in entries) for key, entries in sections.items()}


def assert_till_works(url):
    with connected(url) as connection:
        channel = confirming(connection)
        publish(channel, "till.1", ["sold"], exchange="events")
        assert [message.body for message in drain(channel, "orders")] == ["sold"]


def test_an_export_furnishes_another_node_and_a_second_import_changes_nothing(node, new_node):
    api, other = Api(node.http_url()), new_node()
    api.post("definitions", SITE)
    export = api.get("definitions")
    other.start()
    for _ in range(2):
        Api(other.http_url()).post("definitions", export)
        assert essence(Api(other.http_url()).get("definitions")) == essence(export)
    assert all(len(export[section]) >= len(entries) for section, entries in SITE.items())
    assert_till_works(other.url("till", "pässword", "shop/eu"))


@pytest.mark.parametrize(
    ("section", "entry", "cause"),
    [
        ("bindings", {"source": "amq.topic", "destination": "absent", "destination_type": "queue"}, "no queue"),
        ("queues", {"name": "bad", "arguments": {"x-message-ttl": -1}}, "queues[300] 'bad': invalid arg"),
        ("queues", {"name": "lost", "vhost": "absent"}, "there is no vhost 'absent'"),
        ("permissions", {"user": "absent", "configure": "", "write": "", "read": ""}, "there is no user 'absent'"),
        ("exchanges", {"name": "x", "type": "x-random"}, "unknown exchange type 'x-random'"),
    ],
)
def test_one_invalid_entry_keeps_the_whole_file_out(api, vhost, section, entry, cause):
    file = {"users": [{"name": "new", "tags": ""}], "queues": [{"name": f"{n}", "vhost": vhost} for n in range(300)]}
    file.setdefault(section, []).append({"vhost": vhost} | entry)
    before = api.get("definitions")
    reply = api.request("POST", "definitions", file)
    assert (reply.status, cause in reply.json["reason"]) == (400, True), reply.text
    assert api.get("definitions") == before


def test_mirroring_is_skipped_and_a_conflicting_queue_left_alone_with_warnings(api, vhost):
    api.put(f"queues/{vhost}/q", {"durable": True})
    mirror = {"ha-mode": "all", "ha-sync-mode": "automatic"}
    file = {
        "policies": [
            {"name": "only", "pattern": "", "definition": mirror},
            {"name": "mixed", "pattern": "", "definition": mirror | {"max-length": 5}},
        ],
        "queues": [
            {"name": "q", "durable": True, "type": "quorum"},
            {"name": "old", "durable": True, "type": "quorum"},
        ],
    }
    only, mixed, conflict = api.post(f"definitions/{vhost}?report=true", file)["warnings"]
    assert ("'only': skipped" in only, "ha-mode, ha-sync-mode skipped" in mixed, "left as" in conflict) == (True,) * 3
    assert [policy["definition"] for policy in api.get(f"policies/{vhost}")] == [{"max-length": 5}]
    assert {it["name"]: it["type"] for it in api.get(f"queues/{vhost}")} == {"q": "classic", "old": "quorum"}


def test_a_form_brings_a_file_as_windows_saves_it(api, vhost):
    file = "\ufeff" + json.dumps({"queues": [{"name": "q"}]}, indent=1).replace("\n", "\r\n")
    form = f'--b\r\ncontent-disposition: form-data; name="file"; filename="d.json"\r\n\r\n{file}\r\n--b--\r\n'
    reply = api.request(
        "POST", f"definitions/{vhost}", form.encode(), {"content-type": "multipart/form-data; boundary=b"}
    )
    assert reply.status == 204, reply.text
    assert api.get(f"queues/{vhost}?columns=name") == [{"name": "q"}]


def test_a_clients_binding_with_a_narrow_number_is_not_made_twice(shared_node, api, vhost):
    api.put(f"queues/{vhost}/q", {"durable": True})
    with connected(shared_node.url(vhost=vhost)) as connection:
        connection.channel().queue_bind("q", "amq.match", "", {"level": 3})
    export = api.get(f"definitions/{vhost}")
    api.post(f"definitions/{vhost}", export)
    assert api.get(f"definitions/{vhost}") == export


def test_configured_definitions_are_there_for_the_first_client_and_there_is_no_guest(new_node, tmp_path):
    folder = tmp_path / "definitions"
    folder.mkdir()
    (folder / "1.json").write_text(json.dumps({section: SITE[section] for section in ("users", "vhosts")}))
    (folder / "2.json").write_text(json.dumps(SITE | {"users": []}))
    node = new_node(f"load_definitions = {folder}", "definitions.skip_if_unchanged = true")
    node.start()
    assert_till_works(node.url("till", "pässword", "shop/eu"))
    assert Api(node.http_url()).request("GET", "whoami").status == 401
    Api(node.http_url(), "root", "root").delete("users/till")
    node.stop()
    node.start()
    assert [user["name"] for user in Api(node.http_url(), "root", "root").get("users")] == ["root"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "line 1"), ("{}", "no definitions"), ('{"queues": [{"name": "q", "vhost": "v"}]}', "there is no vhost 'v'")],
)
def test_a_node_does_not_start_on_invalid_definitions(new_node, tmp_path, text, cause):
    (tmp_path / "site.json").write_text(text)
    complaint = new_node(f"load_definitions = {tmp_path}/site.json").fail_to_start()
    assert ("site.json" in complaint, cause in complaint) == (True, True), complaint


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_definitions_carry_over_from_rabbitmq_and_back(node, tmp_path):
    with RabbitMQ(tmp_path / "old") as old:
        Api(old.http_url()).post("definitions", SITE)
        # Its import takes no limits for users in some releases.
        Api(old.http_url()).put("user-limits/till/max-channels", {"value": 50})
        theirs = Api(old.http_url()).get("definitions")
    api = Api(node.http_url())
    api.post("definitions", theirs)
    ours = api.get("definitions")
    assert essence(ours) == essence(theirs)
    assert {queue["name"] for queue in ours["queues"]} == {queue["name"] for queue in theirs["queues"]}
    assert_till_works(node.url("till", "pässword", "shop/eu"))
    with RabbitMQ(tmp_path / "new") as new:
        Api(new.http_url()).post("definitions", ours)
        assert essence(Api(new.http_url()).get("definitions")) == essence(theirs)
        assert_till_works(new.url("till", "pässword", "shop/eu"))
