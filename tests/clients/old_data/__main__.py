"""Has the binary in LEVERET write a node's directory, its backup and a cluster's directories into a new folder."""

import argparse
import contextlib
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from harness.cluster import Cluster, channel_on
from harness.node import Node
from harness.standby import report
from old_data import HOME, contents
from old_data.files import files_in_use, is_compressed, is_plain_segment

# A store compresses the segments that have not changed for a minute, and retires full journal files after 10 s at rest.
PATIENCE_SECONDS = 180


def await_new_file(node: Node, is_wanted: Callable[[Any], bool], earlier: set[str]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not any(is_wanted(it) and it["file"] not in earlier for it in files_in_use(node)):
        assert time.monotonic() < deadline, f"{node.name} has no new file that {is_wanted.__name__}"
        time.sleep(1)


def write(sites: Sequence[Cluster], backup: Path) -> None:
    """The first site's is the backup. All end with a kill."""
    firsts, nodes = [site.nodes[0] for site in sites], [node for site in sites for node in site.nodes]
    for site, first in zip(sites, firsts, strict=True):
        site.start()
        contents.write_definitions(first)
        with channel_on(first) as channel:
            contents.write_features(first, channel, contents.AGES[0])
            contents.write_bulk(first, channel, 0)
        site.await_whole()
        for node in site.nodes:
            node.stop()  # which puts the metadata, too, into a checkpoint
        site.restore()
    for node in nodes:
        await_new_file(node, is_compressed, set())
    for site, first in zip(sites, firsts, strict=True):
        with channel_on(first) as channel:
            about_to_be_compressed = {node: {it["file"] for it in files_in_use(node)} for node in site.nodes}
            contents.write_bulk(first, channel, 1)
            for node in site.nodes:
                await_new_file(node, is_plain_segment, about_to_be_compressed[node])
            contents.write_features(first, channel, contents.AGES[1])
            site.await_whole()
            if site is sites[0]:
                report(first, "backup", backup)
            for node in site.nodes:
                node.kill()


def pack(site: Cluster, archive: Path) -> None:
    def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as tar:
        for node in site.nodes:
            tar.add(node.data_dir, node.data_dir.relative_to(node.data_dir.parents[1]), filter=without_owner)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m old_data", description=__doc__)
    parser.add_argument("folder", help="such as format-2")
    folder = HOME / parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists, and must stay as its version wrote it")
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        home = Path(scratch)
        (made := home / "made").mkdir()
        sites = {
            name: stack.enter_context(Cluster(home / name, [{}] * size, common=contents.SETTINGS))
            for name, size in contents.SITES.items()
        }
        write(list(sites.values()), made / "node.backup")
        for name, site in sites.items():
            pack(site, made / f"{name}.tar.xz")
        shutil.copytree(made, folder, copy_function=shutil.copyfile)


if __name__ == "__main__":
    main()
