"""The operator rolls and scales a cluster, and stops no node that is needed."""

import time

import pytest

from harness.api import escaped
from harness.client import bodies, confirming, connected, declare, drain, numbered, publish, x_arguments
from harness.kubernetes.client import RefusalError, until
from harness.kubernetes.project import MANIFESTS, SMALL_NODE, Brokers
from harness.traffic import Traffic

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(600)]

# Several of the operator's steps.
WATCH_SECONDS = 5


def members(brokers, queue):
    [found] = [it for it in brokers.api().get("cluster")["queues"] if it["name"] == queue]
    return sorted(replica["node"] for replica in found["replicas"])


def steady_traffic(queue):
    return Traffic(queue, "quorum", reconnects=True, pause_seconds=0.1)


def await_success_with_few_down(brokers, fewest_ready):
    def has_succeeded():
        assert len(brokers.addresses()) >= fewest_ready
        return brokers.project.condition(brokers.path).get("reason") == "Success"

    until(has_succeeded, "the change to be carried out")


def test_a_manifest_becomes_a_cluster_that_rolls_and_scales_under_load_and_loses_nothing(project):
    created = project.client.kubectl("apply", "--output=name", "--filename", MANIFESTS / "example.yaml").split()
    shop = Brokers(project, "shop")
    shop.await_reason()
    project.client.kubectl("wait", "--for=condition=Ready", "--timeout=60s", *created[1:])
    assert sorted(node["zone"] for node in shop.api().get("cluster")["nodes"]) == ["zone-a", "zone-b", "zone-c"]
    assert shop.api().get("queues/sales/orders")["policy"] == "retries"
    checkout = shop.entrance("checkout-user-credentials", "sales")
    with connected(checkout.url()) as connection:
        channel = confirming(connection)
        publish(channel, "placed.web", ["first"], exchange="orders")
        assert bodies(drain(channel, "orders")) == ["first"]

    with steady_traffic("orders") as traffic, steady_traffic("audit") as audit:
        traffic.publish_on(checkout, checkout)
        traffic.await_progress()

        first_pods, old = shop.pod_ids(), shop.running_pod(0)
        shop.change(image="leveret:next", rabbitmq={"additionalConfig": SMALL_NODE + "cluster_name = rolled"})
        await_success_with_few_down(shop, fewest_ready=2)
        assert not set(first_pods) & set(shop.pod_ids())
        assert "the preStop hook ended with status 0" in old.log.read_text()
        assert shop.api().get("cluster-name")["name"] == "rolled"
        traffic.await_progress()

        rolled_pods = shop.pod_ids()
        project.client.kubectl("scale", "leveretcluster/shop", "--replicas=5")
        await_success_with_few_down(shop, fewest_ready=3)
        # Its only replica is on a node that is to go.
        alone = x_arguments(queue_type="quorum", quorum_initial_group_size=1, queue_leader_locator="client-local")
        shop.api(ordinal=4).put("queues/%2F/audit", {"durable": True, "arguments": alone})
        assert members(shop, "audit") == [shop.node_name(4)]
        shop.api().post("queues/quorum/sales/orders/replicas/add", {"node": shop.node_name(3)})
        shop.api().post("queues/quorum/sales/orders/replicas/add", {"node": shop.node_name(4)})
        audit.publish_on(shop.entrance())
        audit.await_progress()

        shop.change(replicas=3)
        shop.await_reason("ScalingDown")
        project.restart_operator()
        await_success_with_few_down(shop, fewest_ready=3)
        for each, entrance in ((traffic, checkout), (audit, shop.entrance())):
            each.await_progress()
            each.settle(entrance)

    first_three = [shop.node_name(number) for number in range(3)]
    assert sorted(node["name"] for node in shop.api().get("cluster")["nodes"]) == first_three
    assert members(shop, "orders") == first_three
    assert shop.pod_ids() == rolled_pods
    assert len(shop.claims()) == 3


def test_a_quorum_critical_node_is_not_stopped(project):
    brokers = project.add_cluster("mq", replicas=3)
    brokers.await_reason()
    api, pods = brokers.api(), brokers.pod_ids()
    api.put("queues/%2F/pair", {"durable": True, "arguments": {"x-queue-type": "quorum"}})
    api.delete("queues/quorum/%2F/pair/replicas/delete", {"node": brokers.node_name(0)})

    assert project.client.get("poddisruptionbudgets/mq-server")["spec"]["maxUnavailable"] == 1

    # With one node down, each of the others is needed for the metadata.
    brokers.running_pod(0).is_held_down = True
    brokers.await_reason("Starting", "mq-server-0 is CrashLoopBackOff")
    assert project.client.get("poddisruptionbudgets/mq-server")["spec"]["maxUnavailable"] == 0
    with pytest.raises(RefusalError, match="disruption budget"):
        project.client.create("pods/mq-server-1/eviction", "mq-server-1", apiVersion="policy/v1", kind="Eviction")
    brokers.change(image="leveret:next")

    # The one that is down can go, and after that a queue with two members needs both.
    assert '"pair"' in brokers.await_reason("QuorumCritical", "mq-server-2")
    time.sleep(WATCH_SECONDS)
    assert brokers.pod_ids()[0] != pods[0]
    assert brokers.pod_ids()[1:] == pods[1:]

    brokers.api().post("queues/quorum/%2F/pair/replicas/add", {"node": brokers.node_name(0)})
    brokers.await_reason()
    assert not set(pods) & set(brokers.pod_ids())


def test_a_bad_change_stops_one_node_and_can_be_taken_back(project):
    brokers = project.add_cluster("mq", replicas=3)
    brokers.await_reason()
    pods = brokers.pod_ids()
    brokers.change(rabbitmq={"additionalConfig": SMALL_NODE + "hartbeat = 5"})
    brokers.await_reason("Rolling", "mq-server-2 is CrashLoopBackOff")
    time.sleep(WATCH_SECONDS)
    assert "did you mean `heartbeat`" in brokers.running_pod(2).log.read_text()

    # This one leaves the node in the cluster, and never ready.
    broken_probe = {"name": "rabbitmq", "readinessProbe": {"httpGet": {"path": "/api/absent", "port": 15672}}}
    override = {"statefulSet": {"spec": {"template": {"spec": {"containers": [broken_probe]}}}}}
    brokers.change(rabbitmq={"additionalConfig": SMALL_NODE}, override=override)
    until(lambda: "INFO ready" in brokers.running_pod(2).log.read_text(), "the node to serve")
    brokers.await_reason("Rolling", "mq-server-2 is not ready")
    brokers.change(override=None)
    brokers.await_reason()
    assert brokers.pod_ids()[:2] == pods[:2]


def test_a_node_stays_while_it_has_a_classic_queue_and_comes_back_empty(project):
    brokers = project.add_cluster("mq")
    brokers.await_reason()
    with connected(brokers.entrance().url()) as connection:
        channel = confirming(connection)
        publish(channel, declare(channel, "kept", "quorum"), numbered(10))
    brokers.change(replicas=2)
    brokers.await_reason()
    with connected(brokers.entrance().url()) as connection:
        declare(connection.channel(), "in the way")
    assert members(brokers, "in the way") == [brokers.node_name(1)]

    brokers.change(replicas=1)
    brokers.await_reason("ClassicQueuesInTheWay", '"in the way"')
    assert len(brokers.addresses()) == 2
    old_claim = brokers.claims()[1]["metadata"]["uid"]
    brokers.api().delete(f"queues/%2F/{escaped('in the way')}")

    # Once it has begun to leave, its volume is of no more use.
    brokers.await_reason("ScalingDown")
    brokers.change(replicas=2)
    brokers.await_reason()
    assert brokers.claims()[1]["metadata"]["uid"] != old_claim
    assert members(brokers, "kept") == [brokers.node_name(0), brokers.node_name(1)]

    brokers.change(replicas=0)
    brokers.await_reason()
    assert (brokers.pods(), len(brokers.claims())) == ([], 2)
    brokers.change(replicas=1)
    brokers.await_reason()
    with connected(brokers.entrance().url()) as connection:
        assert bodies(drain(connection.channel(), "kept")) == numbered(10)
    assert len(brokers.claims()) == 1


def test_nodes_without_volumes_refill_each_other_through_a_restart(project):
    brokers = project.add_cluster("mq", replicas=3, persistence={"storage": 0, "emptyDir": {"sizeLimit": "5Gi"}})
    brokers.await_reason()
    with connected(brokers.entrance().url()) as connection:
        channel = confirming(connection)
        publish(channel, declare(channel, "kept", "quorum"), numbered(10))
    pods = set(brokers.pod_ids())
    project.client.kubectl("rollout", "restart", "statefulset/mq-server")
    brokers.await_reason("Rolling")
    brokers.await_reason()
    assert (pods & set(brokers.pod_ids()), brokers.claims()) == (set(), [])
    with connected(brokers.entrance().url()) as connection:
        assert bodies(drain(connection.channel(), "kept")) == numbered(10)
