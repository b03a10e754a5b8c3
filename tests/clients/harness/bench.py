"""`leveret bench amqp` in the background, as a source of load."""

import json
import subprocess
from typing import Any

from harness.node import binary


def start_load(url: str, *options: str) -> subprocess.Popen[bytes]:
    command = [str(binary()), "bench", "amqp", f"--uri={url}", "--json", "--quiet", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def report_of(load: subprocess.Popen[bytes]) -> Any:
    """Waits for the load to end. It must succeed."""
    output, _ = load.communicate()
    assert load.returncode == 0, f"the load generator ended with status {load.returncode}: {output.decode()}"
    return json.loads(output)
