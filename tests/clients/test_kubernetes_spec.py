"""The fields of a LeveretCluster, and the rights that the operator has."""

import contextlib

import pika
import pytest

from harness.certificates import Certificate
from harness.client import confirming, connected, publish, ready_count
from harness.kubernetes.client import until
from harness.kubernetes.project import SMALL_NODE, SYSTEM, Brokers

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(300)]


def in_pod(**spec):
    return {"statefulSet": {"spec": {"template": {"spec": spec}}}}


def test_a_ported_manifest_takes_effect_and_what_does_not_is_reported(project):
    password = "it's $HOME/@hush"
    affinity = {"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["b"]}]}
    brokers = project.add_cluster(
        "mq",
        f"default_user = ada\ndefault_pass = {password}\ncluster_name = $(GREETING)",
        imagePullSecrets=[{"name": "registry"}],
        service={"type": "NodePort", "annotations": {"a": "1"}, "labels": {"l": "2"}},
        persistence={"storageClassName": "local", "storage": "5Gi"},
        resources={"limits": {"memory": "1Gi"}},
        affinity={
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [affinity]}}
        },
        tolerations=[{"key": "dedicated", "operator": "Exists"}],
        terminationGracePeriodSeconds=77,
        delayStartSeconds=30,
        rabbitmq={"additionalPlugins": ["rabbitmq_shovel", "rabbitmq_mqtt"], "envConfig": "A=1"},
        override=in_pod(containers=[{"name": "rabbitmq", "env": [{"name": "GREETING", "value": "hello"}]}])
        | {"service": {"spec": {"ports": [{"port": 5672, "nodePort": 30672}]}}},
    )
    brokers.await_reason()
    with connected(brokers.entrance().url()) as connection:
        assert connection.is_open
    assert brokers.api().get("cluster-name")["name"] == "hello"
    login = project.secret(project.client.get(brokers.path)["status"]["defaultUser"]["secretReference"]["name"])
    assert (login["username"], login["password"], login["host"]) == ("ada", password, f"mq.{project.name}.svc")
    assert pika.URLParameters(login["connection_string"]).credentials.password == password
    assert "hush" not in project.client.kubectl("get", "configmaps,pods", "--output=json") + project.operator_log()

    [pod], service = [it["spec"] for it in brokers.pods()], project.client.get("services/mq")
    assert (pod["nodeName"], pod["terminationGracePeriodSeconds"]) == ("host-b", 77)
    assert (pod["imagePullSecrets"], pod["tolerations"][0]["key"]) == ([{"name": "registry"}], "dedicated")
    assert pod["containers"][0]["resources"]["limits"] == {"memory": "1Gi"}
    assert (service["metadata"]["annotations"]["a"], service["metadata"]["labels"]["l"]) == ("1", "2")
    assert service["spec"]["ports"][0]["nodePort"] == 30672
    warnings = project.condition(brokers.path, "NoWarnings")["message"]
    assert all(word in warnings for word in ("envConfig", "delayStartSeconds", "rabbitmq_mqtt"))
    assert "rabbitmq_shovel" not in warnings


def test_an_invalid_or_immutable_change_shows_in_the_status_and_changes_nothing(project):
    brokers = project.add_cluster("mq")
    brokers.await_reason()
    sound = project.client.get(brokers.path)["spec"]

    def objects():
        listed = project.client.items("configmaps") + project.client.items("statefulsets") + brokers.claims()
        return [it.get("spec", it.get("data")) for it in listed] + brokers.pod_ids()

    before = objects()
    for change, reason, saying in [
        ({"persistence": {"storage": "1Gi"}}, "ImmutableField", "cannot shrink"),
        ({"persistence": {"storage": 0}}, "ImmutableField", "persistence"),
        ({"persistence": {"storageClassName": "other"}}, "ImmutableField", "persistence"),
        ({"persistence": {"storage": "much"}}, "InvalidSpec", "persistence.storage"),
        ({"secretBackend": {"vault": {"role": "r"}}}, "InvalidSpec", "vault"),
        ({"tls": {"disableNonTLSListeners": True}}, "InvalidSpec", "tls.secretName"),
        ({"tls": {"secretName": "absent"}}, "MissingReference", "absent"),
        ({"secretBackend": {"externalSecret": {"name": "absent"}}}, "MissingReference", "absent"),
        ({"rabbitmq": {"additionalConfig": "management.tcp.port = 80"}}, "InvalidSpec", "management.tcp.port"),
        ({"override": {"statefulSet": {"spec": {"replicas": 9}}}}, "InvalidSpec", "spec.replicas"),
        ({"override": {"statefulSet": {"spec": {"volumeClaimTemplates": [7]}}}}, "ImmutableField", "templates"),
        ({"override": in_pod(containers=7)}, "KubernetesError", "containers"),
        ({"override": in_pod(initContainers=[{"name": "setup-container"}])}, "KubernetesError", "image"),
        ({"affinity": {"nodeAfinity": {}}}, "KubernetesError", "nodeAfinity"),
        ({"service": {"type": "Other"}}, "KubernetesError", "Other"),
    ]:
        # With a sound change beside it, which must wait too.
        spec = {"rabbitmq": {"additionalConfig": SMALL_NODE + "heartbeat = 7"}} | change
        project.client.replace_spec(brokers.path, spec)
        brokers.await_reason(reason, saying)
        assert objects() == before, change

    project.client.replace_spec(brokers.path, sound | {"persistence": {"storage": "11Gi"}})
    brokers.await_reason()
    assert brokers.claims()[0]["spec"]["resources"]["requests"]["storage"] == "11Gi"
    assert brokers.pod_ids() == before[-1:]


def test_lost_objects_are_made_again_and_all_go_with_the_cluster(project):
    brokers = project.add_cluster("mq")
    queue = project.add("Queue", "q", name="q", durable=True, rabbitmqClusterReference={"name": "mq"})
    project.await_reason(queue)
    with connected(brokers.entrance().url()) as connection:
        publish(confirming(connection), "q", ["kept"])

    pods = brokers.pod_ids()
    for path in ("services/mq", "configmaps/mq-server-conf", "secrets/mq-cluster-secret", "statefulsets/mq-server"):
        project.client.delete(path)
    until(lambda: brokers.pod_ids() not in (pods, []), "a new pod")
    with connected(brokers.entrance().url()) as connection:
        assert ready_count(connection.channel(), "q") == 1

    project.remove(brokers.path)
    kinds = "pods,statefulsets,services,secrets,persistentvolumeclaims,poddisruptionbudgets,roles,rolebindings"
    until(lambda: not project.client.kubectl("get", kinds, "--output=name"), "all that it owned to go")
    project.remove(queue)


def test_tls_is_turned_on_by_a_roll_and_the_operator_follows(project, tmp_path):
    authority, host = Certificate.authority(tmp_path), f"mq.{project.name}.svc"
    server, client = authority.issue("/CN=mq", f"subjectAltName = DNS:{host}"), authority.issue("/CN=client")
    for name, values in {
        "certificate": {"tls.crt": server.file.read_text(), "tls.key": server.key.read_text()},
        "authority": {"ca.crt": authority.file.read_text()},
        "login": {"username": "ada", "password": "$(literal) # 'text'"},
    }.items():
        project.client.create("secrets", name, stringData=values)
    brokers = project.add_cluster("mq", replicas=3, secretBackend={"externalSecret": {"name": "login"}})
    brokers.await_reason()
    brokers.change(
        tls={"secretName": "certificate", "caSecretName": "authority", "disableNonTLSListeners": True},
        rabbitmq={"additionalConfig": SMALL_NODE + "management.path_prefix = /mq"},
    )
    brokers.await_reason()
    project.await_reason(project.add("Queue", "q", name="q", durable=True, rabbitmqClusterReference={"name": "mq"}))

    def connect(port, context=None):
        credentials = pika.PlainCredentials("ada", "$(literal) # 'text'")
        options = context and pika.SSLOptions(context, host)
        parameters = pika.ConnectionParameters(brokers.address(), port, credentials=credentials, ssl_options=options)
        return contextlib.closing(pika.BlockingConnection(parameters))

    with connect(5671, authority.context(client)) as connection:
        assert ready_count(connection.channel(), "q") == 0
    for refused in ((5672,), (5671, authority.context())):
        with pytest.raises((pika.exceptions.AMQPConnectionError, OSError)):
            connect(*refused)
    assert [port["port"] for port in project.client.get("services/mq")["spec"]["ports"]] == [5671, 15671, 15691]


def test_a_cluster_that_cannot_be_founded_can_be_made_smaller(project):
    one_to_a_host = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [one_to_a_host]}}
    brokers = project.add_cluster("mq", replicas=4, affinity=affinity)
    until(lambda: sum("asks for 4 nodes" in pod.log.read_text() for pod in project.pods_so_far()) == 3, "three nodes")
    brokers.change(replicas=3)
    brokers.await_reason()
    assert len(brokers.api().get("cluster")["nodes"]) == 3

    # Nor does a pod that finds no host hold up the way back.
    brokers.change(replicas=4)
    brokers.await_reason("Rolling", "mq-server-3 is Unschedulable")
    brokers.change(replicas=3)
    brokers.await_reason()
    assert len(brokers.pods()) == len(brokers.claims()) == 3


def test_a_cluster_that_is_paused_or_whose_name_is_taken_makes_nothing(project):
    project.client.create("services", "taken", spec={"ports": [{"port": 80}]})
    project.add_cluster("taken").await_reason("NameTaken", "Service `taken`")
    project.add_cluster("with.dot").await_reason("InvalidSpec", "name")
    paused = {"labels": {"rabbitmq.com/pauseReconciliation": "true"}}
    project.client.create(
        "leveretclusters", "paused", apiVersion="leveret.io/v1beta1", kind="LeveretCluster", metadata=paused
    )
    Brokers(project, "paused").await_reason("Paused")
    assert project.client.items("statefulsets") + project.client.items("secrets") == []
    assert project.client.get("services/taken")["spec"]["ports"][0]["port"] == 80


def test_the_operator_has_no_rights_beyond_its_work(project):
    def may(*action):
        account = f"--as=system:serviceaccount:{SYSTEM}:leveret-operator"
        return project.client.kubectl("auth", "can-i", account, *action, check=False).strip()

    assert may("delete", "pods") == "yes"
    for action in ("list secrets", "create pods --subresource=exec", "delete leveretclusters", "escalate roles"):
        assert may(*action.split()) == "no"
