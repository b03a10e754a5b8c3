"""Peer discovery against dnsmasq, Consul and moto's AWS: nodes that start together form exactly one cluster."""

import contextlib
import json
import os
import signal
import sys

import pytest

from harness.client import eventually
from harness.cluster import reserved_port
from harness.discovery import NO_AWS, Fleet, await_saying, fetch, mock_service, running
from harness.node import REPOSITORY

pytestmark = pytest.mark.slow

ROUNDS = 20
HOSTS = [f"127.0.8.{number}" for number in (1, 2, 3, 4)]
CONSUL = REPOSITORY / "target/conda/consul/bin/consul"
CONSUL_TOKEN = "c0ffee00-0000-4000-8000-000000000001"
NAME_SERVER = "127.0.8.53"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for port 53 and a resolv.conf of the nodes' own")
def test_dns(tmp_path):
    records, resolver = tmp_path / "records", tmp_path / "resolv.conf"
    records.touch()
    resolver.write_text(f"nameserver {NAME_SERVER}\n")
    alone = ["--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/test/", "--user=root", "--pid-file="]
    serving = [f"--addn-hosts={records}", f"--listen-address={NAME_SERVER}", "--bind-interfaces"]
    command = ["/usr/sbin/dnsmasq", "--keep-in-foreground", "--log-facility=-", *alone, *serving]
    launcher = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"', str(resolver)]
    with running(command, tmp_path / "dnsmasq.log") as dnsmasq:
        eventually(lambda: str(records) in (tmp_path / "dnsmasq.log").read_text(), "dnsmasq")
        for turn in range(ROUNDS):
            name = f"brokers-{turn}.test"
            with Fleet(tmp_path / name, {"peer_discovery_backend": "dns", "dns.hostname": name}) as fleet:

                def launch(number, name=name, fleet=fleet):
                    with records.open("a") as file:
                        file.write(f"{HOSTS[number]} {name} n{number}.test\n")
                    dnsmasq.send_signal(signal.SIGHUP)
                    node = fleet.add(HOSTS[number])
                    node.name, node.launcher = f"rabbit@n{number}.test", launcher

                fleet.form_and_grow(launch)


@contextlib.contextmanager
def consul_on(port, home):
    with reserved_port() as server, reserved_port() as gossip:
        ports = {"http": port, "server": server, "serf_lan": gossip, "serf_wan": -1, "dns": -1, "grpc": -1}
        access = {"enabled": True, "default_policy": "deny", "tokens": {"master": CONSUL_TOKEN, "agent": CONSUL_TOKEN}}
        (home / "consul.json").write_text(json.dumps({"ports": ports, "acl": access, "disable_update_check": True}))
        command = [CONSUL, "agent", "-dev", "-bind=127.0.0.1", "-client=127.0.0.1", f"-config-file={home}/consul.json"]
        with running(command, home / "consul.log"):
            eventually(lambda: instances(port, "consul"), "Consul")
            yield


def instances(port, service):
    url = f"http://127.0.0.1:{port}/v1/health/service/{service}?passing"
    return [each["Service"] for each in json.loads(fetch(url, headers={"x-consul-token": CONSUL_TOKEN}) or "[]")]


def in_consul(port, **keys):
    keys = {"host": "127.0.0.1", "port": port, "acl_token": CONSUL_TOKEN, **keys}
    return {"peer_discovery_backend": "consul"} | {f"consul.{key}": value for key, value in keys.items()}


def test_consul(tmp_path):
    with reserved_port() as port, consul_on(port, tmp_path):
        for turn in range(ROUNDS):
            with Fleet(tmp_path / str(turn), in_consul(port, svc=f"brokers-{turn}")) as fleet:
                fleet.form_and_grow(lambda number, fleet=fleet: fleet.add(HOSTS[number]))


def test_a_node_is_in_consul_while_it_runs_though_the_agent_starts_late_and_restarts(tmp_path):
    with reserved_port() as port:
        keys = {"svc_ttl": 3, "svc_addr_use_nodename": "true", "svc_tags.1": "blue", "svc_meta.owner": "shop"}
        with Fleet(tmp_path, in_consul(port, **keys)) as fleet:
            node = fleet.add(HOSTS[0], hint=1)
            node.begin_start()
            await_saying(node, "cannot register with the Consul service rabbitmq")
            with consul_on(port, tmp_path):
                fleet.become_one_cluster()
            with consul_on(port, tmp_path):
                eventually(lambda: instances(port, "rabbitmq"), "the node to register again")
                [own] = instances(port, "rabbitmq")
                assert (own["Address"], own["Port"], own["Tags"]) == (HOSTS[0], 5672, ["blue"])
                meta = {"owner": "shop", "leveret-node-name": node.name, "leveret-peer-port": str(fleet.peer_port)}
                assert own["Meta"] == meta
                node.stop()
                assert instances(port, "rabbitmq") == []
            assert CONSUL_TOKEN not in node.output()


class Aws:
    """It checks signatures. Its instances get loopback addresses."""

    def __init__(self, url):
        import boto3

        def client(service, key="dummy", secret="dummy"):
            return boto3.client(
                service, "eu-west-1", endpoint_url=url, aws_access_key_id=key, aws_secret_access_key=secret
            )

        iam, everything = client("iam"), {"Effect": "Allow", "Action": "*", "Resource": "*"}
        iam.create_user(UserName="brokers")
        policy = json.dumps({"Version": "2012-10-17", "Statement": [everything]})
        iam.put_user_policy(UserName="brokers", PolicyName="all", PolicyDocument=policy)
        key = iam.create_access_key(UserName="brokers")["AccessKey"]
        pair = key["AccessKeyId"], key["SecretAccessKey"]
        assert fetch(f"{url}/moto-api/reset-auth", b"0", {"content-type": "text/plain"})
        self.ec2, self.autoscaling = client("ec2", *pair), client("autoscaling", *pair)
        self.image = self.ec2.describe_images()["Images"][0]["ImageId"]
        network = self.ec2.create_vpc(CidrBlock="127.8.0.0/16")["Vpc"]["VpcId"]
        self.subnet = self.ec2.create_subnet(VpcId=network, CidrBlock="127.8.0.0/20")["Subnet"]["SubnetId"]
        self.environment = NO_AWS | {"AWS_ENDPOINT_URL": url}
        self.formation = {"peer_discovery_backend": "aws", "aws.region": "eu-west-1", "aws.use_private_ip": "true"}
        self.formation |= {"aws.access_key_id": pair[0], "aws.secret_key": pair[1]}

    def run(self, **tags):
        tagged = [{"ResourceType": "instance", "Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}]
        options = {"ImageId": self.image, "SubnetId": self.subnet, "TagSpecifications": tagged}
        return self.ec2.run_instances(MinCount=1, MaxCount=1, **options)["Instances"][0]

    def grow(self, group):
        """Returns the new instance."""

        def members():
            [found] = self.autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=[group])["AutoScalingGroups"]
            return {instance["InstanceId"] for instance in found["Instances"]}

        before = members()
        self.autoscaling.set_desired_capacity(AutoScalingGroupName=group, DesiredCapacity=len(before) + 1)
        return self.ec2.describe_instances(InstanceIds=list(members() - before))["Reservations"][0]["Instances"][0]


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with reserved_port() as port:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
        with running(command, tmp_path_factory.mktemp("moto") / "log"):
            eventually(lambda: fetch(f"http://127.0.0.1:{port}/moto-api/"), "moto")
            yield Aws(f"http://127.0.0.1:{port}")


def test_aws_tags(aws, tmp_path):
    for turn in map(str, range(ROUNDS)):
        aws.run(service="web", turn=turn)
        aws.ec2.terminate_instances(InstanceIds=[aws.run(service="a broker", turn=turn)["InstanceId"]])
        tags = {"aws.instance_tags.service": "a broker", "aws.instance_tags.turn": turn}
        with Fleet(tmp_path / turn, aws.formation | tags, aws.environment) as fleet:

            def launch(_, turn=turn, fleet=fleet):
                fleet.add(aws.run(service="a broker", turn=turn)["PrivateIpAddress"])

            fleet.form_and_grow(launch)


def test_aws_autoscaling_groups(aws, tmp_path):
    def instance_metadata(request):
        """Each node's endpoint ends in its instance's id."""
        return 200, request.path.split("/")[1]

    template = {"LaunchConfigurationName": "broker"}
    aws.autoscaling.create_launch_configuration(ImageId=aws.image, InstanceType="m5.large", **template)
    with mock_service(instance_metadata) as port:
        for group in (f"brokers-{turn}" for turn in range(ROUNDS)):
            options = {"MinSize": 0, "MaxSize": 4, "VPCZoneIdentifier": aws.subnet, **template}
            aws.autoscaling.create_auto_scaling_group(AutoScalingGroupName=group, **options)
            with Fleet(
                tmp_path / group, aws.formation | {"aws.use_autoscaling_group": "true"}, aws.environment
            ) as fleet:

                def launch(_, group=group, fleet=fleet):
                    instance = aws.grow(group)
                    fleet.add(instance["PrivateIpAddress"]).environment |= {
                        "AWS_EC2_METADATA_DISABLED": "false",
                        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://127.0.0.1:{port}/{instance['InstanceId']}",
                    }

                fleet.form_and_grow(launch)


def test_aws_refuses_a_wrong_key_and_the_node_says_so(aws, tmp_path):
    formation = aws.formation | {"aws.secret_key": "not-the-key", "aws.instance_tags.service": "any"}
    with Fleet(tmp_path, formation, aws.environment) as fleet:
        node = fleet.add(HOSTS[0])
        node.begin_start()
        await_saying(node, "AuthFailure")
        assert "not-the-key" not in node.output()
