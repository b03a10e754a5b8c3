"""The operator's resources for what is inside a broker."""

import contextlib
import time

import pytest

from harness.api import Api, escaped
from harness.client import confirming, connected, declare, publish, ready_count, unique
from harness.kubernetes.client import until
from harness.kubernetes.project import Project

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(300)]

# More than two of the operator's rounds.
WATCH_SECONDS = 5


@pytest.fixture(scope="module")
def brokers(kubelet):
    with contextlib.closing(Project(kubelet)) as home:
        brokers = home.add_cluster("mq")
        brokers.await_reason()
        yield brokers


@pytest.fixture
def home(brokers):
    return brokers.project


@pytest.fixture
def api(brokers):
    return brokers.api()


@pytest.fixture
def add(home):
    """Makes a resource for the cluster, and gives its path."""
    return lambda kind, **spec: home.add(kind, unique(kind.lower()), rabbitmqClusterReference={"name": "mq"}, **spec)


def add_secret(project, **values):
    return {"name": project.client.create("secrets", unique("secret"), stringData=values)["metadata"]["name"]}


def has(api, path, fields=None):
    reply = api.request("GET", path)
    found = reply.status == 200 and reply.json
    found = found[0] if found and isinstance(found, list) else found
    return bool(found) and all(found[key] == value for key, value in (fields or {}).items())


def test_every_kind_is_made_repaired_and_removed(home, api, add):
    # Names are text, whatever they would mean in a URL.
    vhost, name = "a/b c", "../x?y=%2F#é"
    v, n = escaped(vhost), escaped(name)
    uris = add_secret(home, srcUri=f"amqp:///{v}", destUri=f"amqp:///{v}", uri="amqp://ada:hush-1@127.0.0.1:1")
    login, place = add_secret(home, username="ada", password="hush-2"), {"vhost": vhost, "name": name}
    binding = {"source": name, "destination": name, "destinationType": "queue", "routingKey": "k/#"}
    user = add("User", importCredentialsSecret=login, tags=["management"], limits={"channels": 9})
    who = {"vhost": vhost, "userReference": {"name": user.split("/")[1]}}
    # What depends on another comes first, and so has to wait for it.
    expected = {
        add("Binding", vhost=vhost, arguments={"n": 1}, **binding): (
            f"bindings/{v}/e/{n}/q/{n}",
            {"routing_key": "k/#", "arguments": {"n": 1}},
        ),
        add("TopicPermission", permissions={"exchange": name, "write": "^a"}, **who): (
            f"topic-permissions/{v}/ada",
            {"exchange": name, "write": "^a", "read": ""},
        ),
        add("Permission", permissions={"read": ".*"}, **who): (f"permissions/{v}/ada", {"read": ".*", "write": ""}),
        add("Shovel", uriSecret=uris, srcQueue="from", destQueue="to", srcPrefetchCount=7, **place): (
            f"parameters/shovel/{v}/{n}",
            {
                "value": {
                    "src-uri": [f"amqp:///{v}"],
                    "dest-uri": [f"amqp:///{v}"],
                    "src-queue": "from",
                    "dest-queue": "to",
                    "src-prefetch-count": 7,
                }
            },
        ),
        add("Federation", uriSecret=uris, messageTTL=1000, **place): (
            f"parameters/federation-upstream/{v}/{n}",
            {"value": {"uri": ["amqp://ada:hush-1@127.0.0.1:1"], "message-ttl": 1000}},
        ),
        add("Policy", pattern="^x", priority=2, definition={"max-length": 5}, **place): (
            f"policies/{v}/{n}",
            {"pattern": "^x", "priority": 2, "definition": {"max-length": 5}},
        ),
        add("Queue", type="quorum", durable=True, **place): (f"queues/{v}/{n}", {"type": "quorum"}),
        add("Exchange", type="topic", durable=True, **place): (f"exchanges/{v}/{n}", {"type": "topic"}),
        user: ("users/ada", {"tags": ["management"]}),
        add("Vhost", name=vhost, tags=["t"], limits={"queues": 8}): (f"vhosts/{v}", {"tags": ["t"]}),
    }

    def is_as_declared():
        limits = [
            (f"vhost-limits/{v}", {"value": {"max-queues": 8}}),
            ("user-limits/ada", {"value": {"max-channels": 9}}),
        ]
        can_log_in = Api(api.url, "ada", "hush-2").request("GET", "whoami").status == 200
        return can_log_in and all(has(api, *it) for it in [*expected.values(), *limits])

    for path in expected:
        home.await_reason(path)
    assert is_as_declared()

    api.put("users/ada", {"password": "other", "tags": "management"})
    api.put(f"permissions/{v}/ada", {"configure": ".*", "write": ".*", "read": ".*"})
    api.put(f"policies/{v}/{n}", {"pattern": "^y", "definition": {"max-length": 1}})
    api.put(f"vhost-limits/{v}/max-connections", {"value": 1})
    until(is_as_declared, "changes to be undone")
    api.delete(f"vhosts/{v}")
    api.delete("users/ada")
    until(is_as_declared, "all to be made again")

    assert "hush" not in home.client.kubectl("get", "leveret", "--output=json") + home.operator_log()
    for path, (in_broker, _) in expected.items():
        assert has(api, in_broker)
        home.remove(path)
        assert not has(api, in_broker)


def test_a_generated_password_lasts_and_the_operators_own_user_is_out_of_reach(home, api, add):
    path = add("User", tags=["management"])
    home.await_reason(path)
    login = home.secret(home.client.get(path)["status"]["credentials"]["name"])
    home.client.patch(path, spec={"tags": ["monitoring"]})
    home.await_reason(path)
    assert Api(api.url, login["username"], login["password"]).get("whoami")["tags"] == ["monitoring"]

    usurper = add("User", importCredentialsSecret={"name": "mq-default-user"})
    home.await_reason(usurper, "NameTaken")
    home.remove(usurper)
    assert api.get("whoami")["tags"] == ["administrator"]


def test_an_immutable_change_shows_in_the_status_and_destroys_nothing(brokers, home, api, add):
    path = add("Queue", name="fixed", durable=True)
    home.await_reason(path)
    with connected(brokers.entrance().url()) as connection:
        publish(confirming(connection), "fixed", ["kept"])
    api.put("queues/%2F/bystander", {"durable": True})

    home.client.patch(path, spec={"type": "quorum"})
    home.await_reason(path, "ImmutableField", "`type`")
    home.client.patch(path, spec={"type": None})
    home.await_reason(path)
    home.client.patch(path, spec={"name": "bystander"})
    home.await_reason(path, "ImmutableField", '`name` cannot change; put back "fixed"')
    assert has(api, "queues/%2F/fixed", {"type": "classic", "messages": 1})

    home.remove(path)
    assert not has(api, "queues/%2F/fixed")
    assert has(api, "queues/%2F/bystander")


def test_what_is_invalid_is_reported_and_its_deletion_harms_nothing(home, api, add):
    api.put("queues/%2F/taken", {"durable": True})
    policy = add("Policy", name="good", pattern="^good", definition={"max-length": 1})
    home.await_reason(policy)
    home.client.patch(policy, spec={"pattern": "("})
    uris = add_secret(home, srcUri="ftp://ada:hush-3@127.0.0.1", destUri="amqp://")
    shovel = {"name": "s", "uriSecret": uris, "srcQueue": "a", "destQueue": "b"}
    refused = {
        add("Queue", name="taken", type="quorum", durable=True): "RefusedByBroker",
        add("Queue", name=""): "InvalidSpec",
        add("Queue", name="q", vhost="absent", durable=True): "MissingReference",
        add("Exchange", name="x", type="absent"): "RefusedByBroker",
        add("Vhost", name="traced", tracing=True): "RefusedByBroker",
        add("Permission", vhost="/", permissions={}): "InvalidSpec",
        add("User", importCredentialsSecret={"name": "../../kube-system/secrets/x"}): "InvalidSpec",
        add("Shovel", **shovel): "RefusedByBroker",
    }
    for path, reason in {policy: "RefusedByBroker", **refused}.items():
        assert "hush" not in home.await_reason(path, reason)
    for path in refused:
        home.remove(path)
    assert has(api, "queues/%2F/taken", {"type": "classic"})
    assert has(api, "policies/%2F/good", {"pattern": "^good"})


def test_a_finalizer_holds_a_resource_until_the_broker_has_let_go(brokers, home, api, add):
    full = add("Queue", name="full", durable=True, deleteIfEmpty=True)
    retained = add("Queue", name="retained", durable=True, deletionPolicy="retain")
    home.await_reason(full)
    home.await_reason(retained)
    home.remove(retained)
    assert has(api, "queues/%2F/retained")

    with connected(brokers.entrance().url()) as connection:
        channel = confirming(connection)
        publish(channel, declare(channel, "full"), ["unread"])
        home.client.delete(full)
        home.await_reason(full, "RefusedByBroker", "not deleted")
        assert ready_count(channel, "full") == 1
        channel.queue_purge("full")
    until(lambda: home.client.find(full) is None, "the finalizer to go")
    assert not has(api, "queues/%2F/full")


def test_a_resource_reaches_only_a_cluster_that_allows_its_namespace(project, brokers, home, api):
    def allow(namespaces):
        home.client.patch(
            brokers.path, metadata={"annotations": {"leveret.io/topology-allowed-namespaces": namespaces}}
        )

    path = project.add("Vhost", "guest", name="guest", rabbitmqClusterReference={"name": "mq", "namespace": home.name})
    allow(f"{project.name}-other")
    project.await_reason(path, "NamespaceNotAllowed")
    time.sleep(WATCH_SECONDS)
    assert not has(api, "vhosts/guest")

    allow(f"other, {project.name}")
    project.await_reason(path)
    allow(None)
    project.await_reason(path, "NamespaceNotAllowed")
    project.remove(path)
    assert has(api, "vhosts/guest")


def test_a_connection_secret_reaches_any_broker_but_only_from_its_own_namespace(project, home, api):
    login = home.secret("mq-default-user")
    secret = add_secret(home, uri=api.url, username=login["username"], password=login["password"])
    near = home.add("Vhost", "near", name="near", rabbitmqClusterReference={"connectionSecret": secret})
    reference = {"connectionSecret": secret, "namespace": home.name}
    far = project.add("Vhost", "far", name="far", rabbitmqClusterReference=reference)
    home.await_reason(near)
    project.await_reason(far, "NamespaceNotAllowed")
    assert (has(api, "vhosts/near"), has(api, "vhosts/far")) == (True, False)
