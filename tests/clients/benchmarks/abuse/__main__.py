"""Runs each case on new nodes, and prints their peak memory."""

import argparse
import resource
import traceback
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial

from benchmarks import abuse
from benchmarks.abuse import backlog, deaf, floods, vhosts
from benchmarks.abuse.cap import CAP_MIB, capped_nodes
from benchmarks.abuse.clients import LARGEST_BYTES, SMALL_BYTES, require_served
from harness.node import Node

QUEUE_TYPES = ["classic", "quorum", "stream"]
CLUSTERED = "three-nodes"

Case = Callable[[list[Node]], None]


def cases(options: argparse.Namespace) -> dict[str, Case]:
    found: dict[str, Case] = {
        f"backlog-{kind}": partial(backlog.run, queue_type=kind, gigabytes=options.gigabytes) for kind in QUEUE_TYPES
    }
    for size_name, size in {"small": SMALL_BYTES, "large": LARGEST_BYTES}.items():
        subscribe = partial(deaf.run, size=size, consumers=options.consumers, queue_count=1)
        deaf_cases = {
            "no-ack": partial(subscribe, consumer=deaf.no_ack, queue_type="classic"),
            "unlimited": partial(subscribe, consumer=deaf.unlimited_prefetch, queue_type="quorum"),
            "amqp10": partial(subscribe, consumer=deaf.amqp10, queue_type="quorum"),
            "stream": partial(subscribe, consumer=deaf.stream_reader, queue_type="stream"),
            "stream-protocol": partial(subscribe, consumer=deaf.stream_protocol, queue_type="stream"),
            "many-queues": partial(subscribe, consumer=deaf.unlimited_prefetch, queue_type="classic", queue_count=32),
            CLUSTERED: partial(subscribe, consumer=deaf.unlimited_prefetch, queue_type="quorum"),
        }
        found |= {f"deaf-{size_name}-{name}": case for name, case in deaf_cases.items()}
    flood = partial(floods.run, protocol=floods.amqp091, connections=options.publishers, each=options.each, consumers=0)
    flood_cases = {kind: partial(flood, types=[kind]) for kind in QUEUE_TYPES} | {
        "amqp10": partial(flood, protocol=floods.amqp10, types=["quorum"]),
        "stream-protocol": partial(flood, protocol=floods.stream_protocol, types=["stream"]),
        "consumed": partial(flood, types=["quorum"], consumers=20),
        "fan-out": partial(flood, types=QUEUE_TYPES, each=1),
        "wide-fan-out": partial(flood, types=QUEUE_TYPES * 15, connections=4, each=1),
        CLUSTERED: partial(flood, types=["quorum"], each=1),
        f"classic-{CLUSTERED}": partial(flood, types=["classic"], each=1, consumers=20),
    }
    found |= {f"flood-{name}": case for name, case in flood_cases.items()}
    return found | {"vhosts": partial(vhosts.run, seconds=options.seconds)}


def survives(name: str, case: Case, folder: str) -> bool:
    print(name)
    try:
        with capped_nodes(folder, 3 if name.endswith(CLUSTERED) else 1) as nodes:
            case(nodes)
            require_served(nodes[0], "afterwards")
    except Exception as error:
        print("  FAILED:", traceback.format_exception_only(error)[-1].splitlines()[0])
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/abuse", description=abuse.__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="a name, a pattern, or backlog, deaf or flood")
    parser.add_argument("--list", action="store_true", help="only name the cases")
    parser.add_argument("--dir", default="/var/tmp", help="where the nodes keep their data meanwhile")
    parser.add_argument("--gigabytes", type=float, default=20, help="of backlog")
    parser.add_argument("--consumers", type=int, default=1000, help="that never read")
    parser.add_argument("--publishers", type=int, default=100, help="in a flood")
    parser.add_argument("--each", type=int, default=2, help="messages from each of those")
    parser.add_argument("--seconds", type=int, default=10, help="of each measurement of the quiet vhost")
    options = parser.parse_args()

    known = cases(options)
    chosen: dict[str, Case] = {}
    for wanted in options.cases or ["*"]:
        matching = {name: case for name, case in known.items() if fnmatch(name, wanted) or name.split("-")[0] == wanted}
        if not matching:
            parser.error(f"no case matches `{wanted}`; see --list")
        chosen |= matching
    if options.list:
        return print(*chosen, sep="\n")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    failed = [name for name, case in chosen.items() if not survives(name, case, options.dir)]
    if failed:
        raise SystemExit(f"error: {len(failed)} of {len(chosen)} cases have failed: {', '.join(failed)}")
    return print(f"all {len(chosen)} cases have stayed within {CAP_MIB} MiB")


if __name__ == "__main__":
    main()
