"""What `leveret bench` puts through a broker, and what it leaves there. No figure of speed is judged."""

import json

import pytest

from benchmarks.compare import chart
from benchmarks.compare.results import Results
from benchmarks.compare.verdict import judge
from harness.api import Api
from harness.certificates import LISTENER, Certificate, tls_port
from harness.control import run


def bench(uri, arguments):
    done = run("bench", *arguments.split(), "--uri", uri, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def complaint(uri, arguments):
    done = run("bench", *arguments.split(), "--uri", uri)
    assert done.returncode == 1, done.stdout
    return done.stderr


def counts(report):
    assert report["verified"]
    return report["published"]["messages"], report["delivered"]["messages"]


def test_a_fan_out_checks_every_queue_and_leaves_nothing_behind(node):
    report = bench(node.url(), "amqp --exchange fanout --queues 5 --publishers 2 --consumers 2 --messages 301")
    assert counts(report) == (301, 5 * 301)
    api = Api(node.http_url())
    assert api.get("queues") == []
    assert report["workload"]["queue_prefix"] not in [exchange["name"] for exchange in api.get("exchanges")]


def test_each_message_matches_one_of_a_topic_exchanges_bindings(node):
    options = "--exchange topic --queues 3 --bindings 250 --messages 600 --queue-prefix t --keep-queues"
    report = bench(node.url(), f"amqp {options}")
    assert counts(report) == (600, 600)
    assert len(Api(node.http_url()).get("exchanges/%2F/t/bindings/source")) == 250
    starts = [report[phase]["start_unix_seconds"] for phase in ("bind", "connect", "load")]
    assert starts == sorted(starts)
    assert report["load"]["generator_cpu_seconds"] > 0


def test_publishers_wait_for_consumers_at_the_backlog_limit(node):
    """The queue would refuse a sixth message, and the run would fail."""
    limit = {"max-length": 5, "overflow": "reject-publish"}
    Api(node.http_url()).put("policies/%2F/short", {"pattern": ".*", "definition": limit})
    options = "amqp --transient --prefetch 1 --publishers 2 --messages 300"
    assert counts(bench(node.url(), f"{options} --max-backlog 5")) == (300, 300)
    assert "refused a message" in complaint(node.url(), options)


def test_a_drain_checks_the_fill_with_its_run_id(node):
    options = "amqp --queue-prefix kept --keep-queues --size 100"
    bench(node.url(), f"{options} --run-id 7 --consumers 0 --messages 30")
    assert bench(node.url(), f"{options} --run-id 7 --publishers 0 --messages 10")["verified"]
    assert "in place of message 0" in complaint(node.url(), f"{options} --run-id 7 --publishers 0")
    stranger = bench(node.url(), f"{options} --run-id 8 --publishers 0 --messages 5")
    assert (stranger["verified"], stranger["foreign_messages"]) == (False, 5)


def test_consumers_connect_where_they_are_told(cluster):
    near, far, _ = cluster.nodes
    assert counts(bench(near.url(), f"amqp --messages 200 --consumer-uri {far.url()}")) == (200, 200)
    refused = complaint(near.url(), f"amqp --messages 1 --consumer-uri {far.url(password='wrong')}")
    assert "consuming from" in refused
    assert f"127.0.0.1:{far.port}" in refused


def test_tls_carries_small_and_large_messages_to_a_broker_that_is_vouched_for(new_node, tmp_path):
    authority, stranger = Certificate.authority(tmp_path), Certificate.authority(tmp_path, "other")
    node = new_node(LISTENER, *authority.issue("/CN=broker").options(authority))
    node.start()
    uri = f"amqps://127.0.0.1:{tls_port(node)}"
    for size, messages in [("16", 2000), ("3MiB", 4)]:
        report = bench(uri, f"amqp --ca-file {authority.file} --size {size} --messages {messages}")
        assert counts(report) == (messages, messages)
    assert bench(uri, f"churn connections --ca-file {authority.file} --cycles 3")["cycles"] == 3
    assert "TLS handshake" in complaint(uri, f"amqp --ca-file {stranger.file}")
    assert "cannot read" in complaint(uri, f"amqp --ca-file {tmp_path / 'missing'}")


@pytest.mark.parametrize(
    ("subject", "counter"),
    [
        ("connections", "connection_created"),
        ("queues", "queue_deleted"),
        ("queues --queue-type quorum", "queue_deleted"),
    ],
)
def test_churn_goes_through_its_cycles_and_leaves_no_queue(node, subject, counter):
    report = bench(node.url(), f"churn {subject} --clients 3 --cycles 20")
    assert report["cycles"] == report["cycle_latency"]["samples"] == 20
    api = Api(node.http_url())
    assert api.get("overview")["churn_rates"][counter] >= 20
    assert api.get("queues") == []


def test_the_raw_disk_is_measured_alone(tmp_path):
    options = "--raw-only --sizes 1KiB --batches 1 --logs 1 --duration 20ms --max-bytes 1MiB --json"
    report = json.loads(run("bench", "storage", "--dir", str(tmp_path), *options.split()).stdout)
    assert (report["cases"], [raw["call_bytes"] for raw in report["raw"]]) == ([], [4096])


def test_the_comparison_judges_and_draws_the_medians_that_it_saved(tmp_path):
    results = Results(seconds=1, scale=1, cores=2, products={"RabbitMQ": "RabbitMQ 4"})
    for rate in (10, 900, 5000):
        results.add("quorum-1KiB", "Leveret", {"msg/s": rate})
    results.add("quorum-1KiB", "RabbitMQ", {"msg/s": 100})
    results.add("cluster-latency", "Leveret", {"p99 ms": 2})
    results.add("cluster-latency", "RabbitMQ", {"p99 ms": 7})
    results.add("tls", "Leveret", {"CPU µs/msg": 3})
    results.add("tls", "a tenth", {"CPU µs/msg": 2})
    results.write(tmp_path / "saved")
    saved = Results.read(tmp_path / "saved")
    assert [miss for name in saved.rounds for miss in judge(name, saved)[1]] == [
        "quorum-1KiB: msg/s is 9.00 times as good as RabbitMQ's, not 10",
        "tls: CPU µs/msg grew 1.50 times from a tenth, more than 1.25",
    ]
    assert all(text in chart.draw(saved) for text in (">900<", ">9.0&#215;<", ">7.00 ms<", ">3.5&#215;<"))
