"""Peer discovery against mocks, which page, fail and stay empty as the real services may."""

import json

import pytest

from harness.discovery import HINT, NO_AWS, Fleet, await_saying, mock_service

HOSTS = [f"127.0.8.{number}" for number in (1, 2, 3, 4)]
SESSION_TOKEN = "the-session-token"


def kubernetes(home, port):
    (home / "token").write_text("\ufeffthe-token\r\n")
    (home / "namespace").write_text("shop\n")
    files = {"k8s.token_path": home / "token", "k8s.namespace_path": home / "namespace"}
    return {"peer_discovery_backend": "k8s", "k8s.scheme": "http", "k8s.host": "127.0.0.1", "k8s.port": port, **files}


def slices(hosts, request):
    """One host on every other page."""
    assert request.path == "/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices"
    assert request.fields["labelSelector"] == "kubernetes.io/service-name=rabbitmq"
    assert request.headers["authorization"] == "Bearer the-token"
    page = int(request.fields.get("continue", 0))
    here = hosts[page // 2 : page // 2 + page % 2]
    endpoints = [{"addresses": [host], "conditions": {"ready": False}} for host in here]
    following = str(page + 1) if page < 2 * len(hosts) else ""
    return 200, json.dumps({"items": [{"endpoints": endpoints or None}], "metadata": {"continue": following}})


def test_kubernetes_is_asked_until_it_lists_enough_nodes_and_a_late_one_needs_no_hint(tmp_path):
    listed, refusal = [], ["endpointslices is forbidden\n ERROR forged"]

    def answer(request):
        return (403, json.dumps({"message": refusal[0]})) if refusal else slices(listed, request)

    with mock_service(answer) as port, Fleet(tmp_path, kubernetes(tmp_path, port)) as fleet:
        first, *_ = [fleet.add(host) for host in HOSTS[:3]]
        fleet.begin_start()
        await_saying(first, r"status 403: endpointslices is forbidden\n ERROR forged")
        refusal.clear()
        await_saying(first, "has no nodes yet")
        listed += HOSTS[:2]
        await_saying(first, f"{HINT}` asks for 3 nodes")
        listed.append(HOSTS[2])
        fleet.become_one_cluster()

        fleet.add(HOSTS[3], hint=None)
        fleet.become_one_cluster()
        assert "the-token" not in first.output()


def test_a_member_restarts_while_the_service_is_gone(tmp_path):
    is_up = [True]

    def answer(request):
        return slices(HOSTS[:2], request) if is_up else (500, "")

    with mock_service(answer) as port, Fleet(tmp_path, kubernetes(tmp_path, port)) as fleet:
        nodes = [fleet.add(host, hint=2) for host in HOSTS[:2]]
        fleet.become_one_cluster()
        is_up.clear()
        for node in nodes:
            node.kill()
        fleet.become_one_cluster()


@pytest.mark.parametrize(
    ("hosts", "hint", "awaited"),
    [
        (HOSTS[:1], None, "none is founded without"),
        (HOSTS[:2], 1, HOSTS[1]),
        ([f"127.0.{9 + number // 200}.{1 + number % 200}" for number in range(257)], 1, "over 256 addresses"),
    ],
    ids=["no hint", "a listed node is silent", "too many"],
)
def test_no_cluster_is_founded_in_doubt(tmp_path, hosts, hint, awaited):
    listing = json.dumps({"items": [{"endpoints": [{"addresses": [host]} for host in hosts]}]})
    with mock_service(lambda _: (200, listing)) as port, Fleet(tmp_path, kubernetes(tmp_path, port)) as fleet:
        node = fleet.add(HOSTS[0], hint)
        node.begin_start()
        await_saying(node, awaited)
        assert not node.is_ready()
        node.stop()


def instance_metadata(request):
    if request.path == "/latest/api/token":
        return 200, "ticket"
    role = json.dumps({"AccessKeyId": "ROLEKEY", "SecretAccessKey": "the-role-secret", "Token": SESSION_TOKEN})
    facts = {"instance-id": "i-1", "placement/region": "eu-west-1"}
    facts |= {"iam/security-credentials/": "brokers", "iam/security-credentials/brokers": role}
    is_allowed = request.headers.get("x-aws-ec2-metadata-token") == "ticket"
    return (200, facts[request.path.removeprefix("/latest/meta-data/")]) if is_allowed else (401, "")


def ec2(request):
    assert "Credential=ROLEKEY/" in request.headers["authorization"]
    assert "/eu-west-1/" in request.headers["authorization"]
    assert request.headers["x-amz-security-token"] == SESSION_TOKEN
    if request.fields["Action"] == "DescribeAutoScalingInstances":
        assert request.fields["InstanceIds.member.1"] == "i-1"
        return 200, "<R><member><AutoScalingGroupName>a &amp; b</AutoScalingGroupName></member></R>"
    assert (request.fields["Filter.1.Name"], request.fields["Filter.1.Value.1"]) == (
        "tag:aws:autoscaling:groupName",
        "a & b",
    )
    page = int(request.fields.get("NextToken", 0))
    found = f"<item><privateIpAddress>{HOSTS[page - 1]}</privateIpAddress></item>" if page else ""
    following = f"<nextToken>{page + 1}</nextToken>" if page < 3 else ""
    return 200, f"<R><reservationSet><item><instancesSet>{found}</instancesSet></item></reservationSet>{following}</R>"


def test_aws_is_asked_with_the_instances_role_page_by_page(tmp_path):
    refusal = [f"<R><Errors><Error><Code>RequestLimitExceeded</Code><M>{SESSION_TOKEN}</M></Error></Errors></R>"]
    formation = {"peer_discovery_backend": "aws", "aws.use_autoscaling_group": "true", "aws.use_private_ip": "true"}
    with (
        mock_service(instance_metadata) as metadata_port,
        mock_service(lambda request: (503, refusal[0]) if refusal else ec2(request)) as port,
    ):
        environment = NO_AWS | {
            "AWS_EC2_METADATA_DISABLED": "false",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://127.0.0.1:{metadata_port}",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        }
        with Fleet(tmp_path, formation, environment) as fleet:
            first, *_ = [fleet.add(host) for host in HOSTS[:3]]
            fleet.begin_start()
            await_saying(first, "status 503, RequestLimitExceeded")
            refusal.clear()
            fleet.become_one_cluster()
            assert SESSION_TOKEN not in first.output()
            assert "the-role-secret" not in first.output()


def test_discovery_needs_the_clusters_secret(new_node):
    node = new_node("cluster_formation.peer_discovery_backend = dns", "cluster_formation.dns.hostname = localhost")
    assert "no secret" in node.fail_to_start()
