"""The kinds of file that a directory should have live messages in, as `leveret segment stats` describes them."""

import json
from typing import Any

from harness.control import run
from harness.node import Node


def files_in_use(node: Node) -> list[Any]:
    done = run("segment", "stats", str(node.data_dir), "--json")
    assert done.returncode == 0, done.stderr
    return [file for file in json.loads(done.stdout)["files"] if file["live_messages"]]


def is_compressed(file: Any) -> bool:
    return bool(file["stored_payload_bytes"] < file["raw_payload_bytes"])


def is_plain_segment(file: Any) -> bool:
    return file["file"].endswith(".seg") and not is_compressed(file)
