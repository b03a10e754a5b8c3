"""`leveret ctl` and its kin, which take the commands of RabbitMQ's tools."""

import json
import subprocess
from pathlib import Path
from typing import Any

from harness import PATIENCE_SECONDS
from harness.node import Node, binary


def run(*arguments: str, program: Path | None = None, **options: Any) -> subprocess.CompletedProcess[str]:
    """The caller must name its own node, since other tests' nodes run on this machine too."""
    options = {"input": "", "env": {}} | options
    command = [str(program or binary()), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False, **options)


def run_ctl(node: Node, *arguments: str, tool: str = "ctl", **options: Any) -> subprocess.CompletedProcess[str]:
    return run(tool, "--data-dir", str(node.data_dir), *arguments, **options)


def ctl(node: Node, *arguments: str, tool: str = "ctl", **options: Any) -> str:
    """What the command prints. It must succeed."""
    done = run_ctl(node, *arguments, tool=tool, **options)
    assert done.returncode == 0, f"`{tool} {' '.join(arguments)}` on {node.name}: {done.stdout}{done.stderr}"
    return done.stdout


def document(node: Node, *arguments: str, tool: str = "ctl") -> Any:
    return json.loads(ctl(node, *arguments, "--formatter", "json", tool=tool))


def rows(node: Node, *arguments: str, tool: str = "ctl") -> list[list[str]]:
    """The cells of a table, without its headings."""
    return [line.split("\t") for line in ctl(node, "-s", *arguments, tool=tool).splitlines()]


def refusal(node: Node, *arguments: str, tool: str = "ctl", saying: str = "") -> int:
    """The exit code of a command that must complain."""
    done = run_ctl(node, *arguments, tool=tool)
    assert done.stderr.startswith("error: "), f"{arguments}: {done.stdout}{done.stderr}"
    assert saying in done.stderr
    return done.returncode


def listed(node: Node, command: str = "list_policies") -> dict[str, Any]:
    """The rows, by name."""
    return {row["name"]: row for row in document(node, command)}
