"""RabbitMQ's Rust stream client. tests/run-slow builds its scenarios, which are in tests/stream-client."""

import subprocess

import pytest

from harness import PATIENCE_SECONDS
from harness.client import unique
from harness.node import REPOSITORY

pytestmark = pytest.mark.slow

PROGRAM = REPOSITORY / "target/stream-client/debug/leveret-stream-client"


@pytest.mark.parametrize("scenario", ["replay", "deduplication", "filter", "single_active_consumer", "super_stream"])
def test_a_scenario_passes(stream_broker, scenario):
    command = [PROGRAM, str(stream_broker.stream_port()), scenario, unique("stream")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    assert done.returncode == 0, done.stderr
