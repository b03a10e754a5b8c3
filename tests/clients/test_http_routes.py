"""Every route of the HTTP API, tried as every kind of user."""

import re

import pytest

from harness.api import Api, escaped
from harness.client import connected, eventually
from harness.node import REPOSITORY, Node, serving
from harness.stream_wire import StreamWire

# Each user's tags, and its permissions in vhost `v`.
USERS = {
    "untagged": ("billing", ".*"),
    "outsider": ("management", None),
    "idler": ("management", ""),
    "member": ("management", ".*"),
    "foreign_policymaker": ("policymaker", None),
    "policymaker": ("policymaker", ".*"),
    "foreign_monitor": ("monitoring", None),
    "monitor": ("monitoring", ".*"),
    "foreign_admin": ("administrator", None),
    "admin": ("administrator", ".*"),
}
ADMINS = {"admin", "foreign_admin"}
MONITORS = ADMINS | {"monitor", "foreign_monitor"}
POLICYMAKERS = ADMINS | {"policymaker", "foreign_policymaker"}
LOCAL_POLICYMAKERS = ADMINS | {"policymaker"}
LOCAL_MONITORS = ADMINS | {"monitor"}
PERMITTED = {"member", "policymaker", "monitor", "admin"}
MEMBERS = PERMITTED | ADMINS | {"idler"}
ALL = set(USERS) - {"untagged"}
ANYONE = set(USERS) | {"nobody", "mistyped", "unknown"}

POLICY = {"pattern": "^p", "definition": {"max-length": 1}}
TOPIC = {"exchange": "x", "write": "", "read": ""}
NODE = {"node": "test@127.0.0.1"}
SHOVEL = {"src-uri": "amqp:///v", "src-queue": "from", "dest-uri": "amqp:///v", "dest-queue": "to"}
ONE_SHOVEL, ONE_LINK = "/shovels/vhost/{vhost}/{name}", "/federation-links/vhost/{vhost}/{id}"
PARAMETER_PAUSE = "/parameters/{component}/{vhost}/{name}/pause"
STATIC = """[{rabbitmq_shovel, [{shovels, [{x, [
    {source, [{uris, ["amqp://"]}, {queue, <<"x">>}]}, {destination, [{uris, ["amqp://"]}]}]}]}]}]."""
LEADERS = "/health/checks/quorum-queues-without-elected-leaders"
BINDING = "/bindings/{vhost}/e/{source}/{destination_type}/{destination}"
ONE_STREAM, ONE_CLIENT = "/stream/{vhost}/{name}", "/stream/connections/{vhost}/{connection}"
# Who may, the method, the paths, and a body.
TABLE = [
    (ALL, "GET", "/overview /whoami /extensions /feature-flags /cluster-name /vhosts", None),
    (ALL, "GET", "/deprecated-features /deprecated-features/used /vhost-limits /user-limits /user-limits/{user}", None),
    (ALL, "GET", "/policies /operator-policies /exchanges /queues /queues/detailed /bindings /consumers", None),
    (ALL, "GET", "/connections /channels /connections/username/{user}", None),
    (ALL, "GET", "/healthchecks/node /healthchecks/node/{node} /health/checks/virtual-hosts", None),
    (ANYONE, "GET", "/health/checks/ready-to-serve-clients /health/checks/is-in-service /version /auth", None),
    (ALL, "GET", "/health/checks/metadata-store/initialized /health/checks/metadata-store/initialized/with-data", None),
    (ANYONE, "GET", "/health/checks/below-node-connection-limit /health/checks/reached-target-cluster-size", None),
    (ALL, "GET", "/health/checks/alarms /health/checks/local-alarms /health/checks/node-is-quorum-critical", None),
    (ALL, "GET", "/health/checks/port-listener/{port} /health/checks/protocol-listener/{protocols}", None),
    (ALL, "GET", "/health/checks/certificate-expiration/{within}/{unit}", None),
    (ALL, "GET", f"{LEADERS}/all-vhosts {LEADERS}/all-vhosts/pattern/{{pattern}}", None),
    (MEMBERS, "GET", f"{LEADERS}/vhost/{{vhost}} {LEADERS}/vhost/{{vhost}}/pattern/{{pattern}}", None),
    (MEMBERS, "GET", "/aliveness-test/{vhost} /vhost-limits/{vhost} /policies/{vhost} /consumers/{vhost}", None),
    (MEMBERS, "GET", "/operator-policies/{vhost} /vhosts/{vhost}/connections /vhosts/{vhost}/channels", None),
    (MEMBERS, "GET", "/exchanges/{vhost} /exchanges/{vhost}/{name} /queues/{vhost} /queues/{vhost}/{name}", None),
    (MEMBERS, "GET", "/exchanges/{vhost}/{name}/bindings/source /exchanges/{vhost}/{name}/bindings/destination", None),
    (MEMBERS, "GET", f"/bindings/{{vhost}} /queues/{{vhost}}/{{name}}/bindings {BINDING} {BINDING}/{{key}}", None),
    (MEMBERS, "GET", "/queues/quorum/{vhost}/{name}/status", None),
    (PERMITTED, "GET", "/queues/{vhost}/{name}/messages", None),
    (PERMITTED, "PUT", "/exchanges/{vhost}/{name}", {"type": "topic"}),
    (PERMITTED, "PUT", "/queues/{vhost}/{name}", {"durable": True, "arguments": {"x-queue-type": "quorum"}}),
    (PERMITTED, "POST", "/exchanges/{vhost}/{name}/publish", {"routing_key": "k", "payload": ""}),
    (PERMITTED, "POST", "/queues/{vhost}/{name}/get", {"count": 1, "ackmode": "ack_requeue_false"}),
    (PERMITTED, "POST", f"/queues/{{vhost}}/{{name}}/move-back {BINDING}", {}),
    (PERMITTED, "DELETE", "/exchanges/{vhost}/{name} /queues/{vhost}/{name} /queues/{vhost}/{name}/contents", None),
    (PERMITTED, "DELETE", f"{BINDING}/{{key}}", None),
    (ALL, "GET", "/stream/connections /stream/publishers /stream/consumers", None),
    (MEMBERS, "GET", "/stream/connections/{vhost} /stream/publishers/{vhost} /stream/consumers/{vhost}", None),
    (MEMBERS, "GET", f"/stream/publishers/{{vhost}}/{{name}} {ONE_STREAM}/tracking {ONE_STREAM}/status", None),
    (PERMITTED, "PUT", f"{ONE_STREAM}/tracking", {"reference": "app", "offset": 0}),
    *((PERMITTED, method, "/stream/super-streams/{vhost}/{name}", {"partitions": 1}) for method in ["PUT", "DELETE"]),
    (LOCAL_MONITORS, "GET", f"{ONE_CLIENT} {ONE_CLIENT}/publishers {ONE_CLIENT}/consumers", None),
    (ADMINS, "DELETE", ONE_CLIENT, None),
    (POLICYMAKERS, "GET", "/parameters /parameters/{component} /global-parameters /global-parameters/{name}", None),
    (POLICYMAKERS, "PUT", "/global-parameters/{name}", {"value": 1}),
    (POLICYMAKERS, "DELETE", "/global-parameters/{name}", None),
    (LOCAL_POLICYMAKERS, "GET", "/parameters/{component}/{vhost} /parameters/{component}/{vhost}/{name}", None),
    (LOCAL_POLICYMAKERS, "GET", "/policies/{vhost}/{name}", None),
    (LOCAL_POLICYMAKERS, "PUT", "/policies/{vhost}/{name}", POLICY),
    (LOCAL_POLICYMAKERS, "PUT", "/parameters/{component}/{vhost}/{name}", {"value": []}),
    *((LOCAL_POLICYMAKERS, method, PARAMETER_PAUSE, None) for method in ["GET", "PUT", "DELETE"]),
    (LOCAL_POLICYMAKERS, "PUT", f"{ONE_SHOVEL}/pause {ONE_LINK}/pause", None),
    (LOCAL_POLICYMAKERS, "DELETE", f"{ONE_SHOVEL} {ONE_SHOVEL}/pause {ONE_LINK}/pause", None),
    (MONITORS, "GET", "/shovels /federation-links /federation-links/state/down", None),
    (LOCAL_MONITORS, "GET", f"/shovels/{{vhost}} {ONE_SHOVEL}", None),
    (LOCAL_MONITORS, "GET", "/federation-links/{vhost} /federation-links/{vhost}/state/down", None),
    (LOCAL_MONITORS, "DELETE", f"{ONE_SHOVEL}/restart {ONE_LINK}/restart {ONE_LINK}/{{node}}/restart", None),
    (ADMINS, "PUT", "/shovels/static/{name}/pause", None),
    (ADMINS, "DELETE", "/shovels/static/{name}/pause /shovels/static/{name}/restart", None),
    (LOCAL_POLICYMAKERS, "DELETE", "/policies/{vhost}/{name} /parameters/{component}/{vhost}/{name}", None),
    (MONITORS, "GET", "/nodes /nodes/{node} /nodes/{node}/memory /nodes/{node}/memory/relative /log-level", None),
    (MONITORS, "GET", "/auth/attempts/{node} /auth/attempts/{node}/source /cluster /cluster/quorum-critical", None),
    (MONITORS, "GET", "/connections/{connection} /connections/{connection}/channels /channels/{channel}", None),
    (MONITORS, "GET", "/standby", None),
    (ADMINS, "POST", "/standby/{operation}", {}),
    (MONITORS, "DELETE", "/auth/attempts/{node} /auth/attempts/{node}/source", None),
    (ADMINS, "GET", "/users /users/without-permissions /users/{name} /auth/hash_password/{password}", None),
    (ADMINS, "GET", "/permissions /permissions/{vhost}/{user} /vhosts/{vhost}/permissions /vhosts/{name}", None),
    (
        ADMINS,
        "GET",
        "/users/{user}/permissions /users/{user}/topic-permissions /vhosts/{vhost}/topic-permissions",
        None,
    ),
    (ADMINS, "GET", "/topic-permissions /topic-permissions/{vhost}/{user}", None),
    (ADMINS, "GET", "/topic-permissions/{vhost}/{user}/{exchange} /operator-policies/{vhost}/{name}", None),
    (ADMINS, "GET", "/definitions /all-configuration /definitions/{vhost}", None),
    (ADMINS, "POST", "/definitions /all-configuration /definitions/{vhost}", {"queues": []}),
    (ADMINS, "POST", "/users/bulk-delete /users/{name}/authenticate", {"users": ["x"], "password": "x"}),
    (ADMINS, "POST", "/vhosts/{vhost}/deletion/protection /vhosts/{vhost}/start/{node} /cluster/{operation}", {}),
    (ADMINS, "POST", "/queues/quorum/{vhost}/{name}/replicas/add /queues/quorum/replicas/on/{node}/grow", NODE),
    (ADMINS, "POST", "/rebalance/queues", {}),
    (ADMINS, "PUT", "/users/{name} /vhosts/{name} /cluster-name", {"tags": "", "name": "site"}),
    (ADMINS, "PUT", "/permissions/{vhost}/{user}", {"configure": "", "write": "", "read": ""}),
    (ADMINS, "PUT", "/topic-permissions/{vhost}/{user} /topic-permissions/{vhost}/{user}/{exchange}", TOPIC),
    (ADMINS, "PUT", "/vhost-limits/{vhost}/{name} /user-limits/{user}/{name}", {"value": 99}),
    (ADMINS, "PUT", "/operator-policies/{vhost}/{name} /feature-flags/{name}/enable", POLICY),
    (ADMINS, "PUT", "/log-level /node-limits", {"level": "info", "disk_free_bytes": 1}),
    (ADMINS, "DELETE", "/users/{name} /vhosts/{name} /vhosts/{vhost}/deletion/protection", None),
    (ADMINS, "DELETE", "/permissions/{vhost}/{user} /topic-permissions/{vhost}/{user}", None),
    (ADMINS, "DELETE", "/topic-permissions/{vhost}/{user}/{exchange} /operator-policies/{vhost}/{name}", None),
    (ADMINS, "DELETE", "/vhost-limits/{vhost}/{name} /user-limits/{user}/{name}", None),
    (ADMINS, "DELETE", "/connections/{connection} /connections/username/{user} /reset /reset/{node}", None),
    (ADMINS, "DELETE", "/queues/quorum/{vhost}/{name}/replicas/delete /queues/quorum/replicas/on/{node}/shrink", NODE),
]
CASES = [(allowed, method, path, body) for allowed, method, paths, body in TABLE for path in paths.split()]

# Everything is called x, so that one name serves every route.
X = {"name": "x", "vhost": "v"}
FURNITURE = {
    "users": [{"name": "x", "password": "x", "tags": ""}],
    "vhosts": [{"name": "v"}, {"name": "x"}],
    "permissions": [{"user": "x", "vhost": "v", "configure": "", "write": "", "read": ""}],
    "topic_permissions": [{"user": "x", "vhost": "v"} | TOPIC],
    "global_parameters": [{"name": "x", "value": 0}],
    "parameters": [
        X | {"component": "shovel", "value": SHOVEL},
        X | {"component": "federation-upstream", "value": {"uri": "amqp:///x"}},
        X | {"component": "federation-upstream-set", "value": []},
        X | {"component": "operator_policy", "value": POLICY},
    ],
    "policies": [X | POLICY, X | {"name": "f", "pattern": "^amq.match$", "definition": {"federation-upstream": "x"}}],
    "exchanges": [X | {"type": "topic"}],
    "queues": [
        X | {"durable": True, "arguments": {"x-queue-type": "quorum"}},
        X | {"name": "s", "durable": True, "arguments": {"x-queue-type": "stream"}},
    ],
    "bindings": [{"vhost": "v", "source": "x", "destination": "x", "destination_type": "queue", "routing_key": "x"}],
}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("routes"), "journal.max_size = 32MiB")
    node.data_dir.with_name("advanced.config").write_text(STATIC)
    with serving(node):
        api = Api(node.http_url())
        api.post("definitions", FURNITURE)
        for user, (tags, pattern) in USERS.items():
            api.add_user(user, tags, None if pattern is None else "v", configure=pattern, write=pattern, read=pattern)
        yield node


def filled(node, path, connection):
    names = {"vhost": "v", "node": node.name, "destination_type": "q", "operation": "revive"}
    names |= {"component": "federation-upstream" if path == PARAMETER_PAUSE else "federation-upstream-set"}
    if path.startswith(("/shovels", "/federation-links")):
        api = Api(node.http_url())
        eventually(lambda: len(api.get("shovels")) == 2 and api.get("federation-links"), "the links")
        names |= {"id": api.get("federation-links")[0]["id"]}
    names |= {"port": node.url().rsplit(":", 1)[1].split("/")[0], "protocols": "amqp", "within": "1", "unit": "days"}
    names |= {"operation": "rehearse"} if path.startswith("/standby") else {}
    names |= {"connection": connection, "channel": f"{connection} (1)"}
    names |= {"name": "max-connections"} if "-limits" in path else {"name": "khepri_db"} if "flags" in path else {}
    names |= {"name": "s"} if path.startswith("/stream") else {}
    return re.sub(r"\{(\w+)\}", lambda found: escaped(names.get(found[1], "x")), path)[1:]


@pytest.mark.parametrize(("allowed", "method", "path", "body"), CASES, ids=[f"{it[1]} {it[2]}" for it in CASES])
def test_a_route_serves_those_who_may_and_no_one_else(node, allowed, method, path, body):
    admin = Api(node.http_url())
    nobody = Api(node.http_url())
    nobody.headers = {}
    callers = {user: Api(node.http_url(), user, user) for user in USERS}
    callers |= {"nobody": nobody, "mistyped": Api(node.http_url(), "admin", "x"), "unknown": Api(admin.url, "y", "y")}

    def status_for(caller, connection=""):
        return caller.request(method, filled(node, path, connection), body).status

    statuses = {}
    for user, caller in callers.items():
        if path.startswith(ONE_CLIENT):
            with StreamWire(node.stream_port()) as wire:
                wire.log_in("x", "x")
                wire.open("v")
                name = f"127.0.0.1:{wire.socket.getsockname()[1]} -> 127.0.0.1:{node.stream_port()}"
                statuses[user] = status_for(caller, name)
        elif "super-streams" in path:
            callers["admin"].request("DELETE" if method == "PUT" else "PUT", filled(node, path, ""), body)
            statuses[user] = status_for(caller)
        elif "{connection}" in path or "{channel}" in path:
            with connected(node.url("x", "x", "v")) as connection:
                connection.channel()
                newest = max(admin.get("connections"), key=lambda it: it["connected_at"])
                statuses[user] = status_for(caller, newest["name"])
        else:
            statuses[user] = status_for(caller)
        if method != "GET" and statuses[user] != 401:
            admin.post("definitions", FURNITURE)
    # A queue's only member cannot be removed, and a primary has no promotion to rehearse.
    success = {400} if path.endswith(("replicas/delete", "standby/{operation}")) else {200, 201, 202, 204}
    assert {user for user, status in statuses.items() if status in success} == allowed, statuses
    assert {status for user, status in statuses.items() if user not in allowed} <= {401}, statuses


def test_the_table_has_every_route_and_the_manual_every_path():
    source = (REPOSITORY / "node/admin/src/routes.rs").read_text().split("\nroutes! {")[1]
    rows = [(row.split()[0], re.findall(r'"(/[^"]*)"', row)) for row in source.split(";")[:-1]]
    routes = {(method, path) for method, paths in rows for path in paths}
    assert routes == {(method, path) for _, method, path, _ in CASES}
    manual = (REPOSITORY / "docs/http-api.md").read_text()
    assert {path for _, path in routes if f"`/{path.split('/')[1]}" not in manual} == set()


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("parameters/vhost-limits/v/limits", {"max-queues": 1}),
        ("parameters/operator_policy/v/x", POLICY),
        ("global-parameters/cluster_name", "mine"),
    ],
)
def test_parameters_are_no_way_round_an_administrators_routes(node, path, value):
    policymaker = Api(node.http_url(), "policymaker", "policymaker")
    assert policymaker.request("PUT", path, {"value": value}).status == 401
    assert policymaker.request("DELETE", path).status == 401


@pytest.mark.parametrize("path", ["vhosts", "queues", "exchanges", "bindings", "policies", "operator-policies"])
def test_listings_leave_out_the_vhosts_of_others(node, path):
    assert Api(node.http_url(), "member", "member").get(path)
    assert Api(node.http_url(), "outsider", "outsider").get(path) == []
