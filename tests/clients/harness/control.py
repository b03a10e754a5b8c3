"""`leveret ctl`, which takes rabbitmqctl's commands."""

import json
import subprocess
from typing import Any

from harness import PATIENCE_SECONDS
from harness.node import Node, binary


def run_ctl(node: Node, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [str(binary()), "ctl", "--data-dir", str(node.data_dir), *arguments]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
    )


def ctl(node: Node, *arguments: str) -> str:
    """What the command prints. It must succeed."""
    done = run_ctl(node, *arguments)
    assert done.returncode == 0, f"`ctl {' '.join(arguments)}` on {node.name}: {done.stdout}{done.stderr}"
    return done.stdout


def listed(node: Node, command: str = "list_policies") -> dict[str, Any]:
    """The rows, by name."""
    return {row["name"]: row for row in json.loads(ctl(node, command, "--formatter", "json"))}
