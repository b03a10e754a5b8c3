"""Runs the load and the faults for some minutes, and then judges the messages and the resources."""

import argparse
import os
import random
import resource
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from soak import clients, ending
from soak.churn import Churn
from soak.estate import Estate
from soak.faults import Faults
from soak.flows import LINK_PREFETCH, Flow, lay_out
from soak.resources import Watch

# In a shorter run the warm-up ends before the journals, the caches and the stream have reached their sizes.
JUDGED_MINUTES = 10
CALM_SECONDS = 1.0


def soak(estate: Estate, home: Path, minutes: float, seed: int) -> None:
    estate.start()
    flows = lay_out(estate)
    queues = ending.queue_names(estate.steady)
    churn = [Churn(node, seed) for node in estate.cluster.nodes]
    everyone = [*churn, *(client for flow in flows for client in (*flow.publishers, *flow.consumers))]
    faults = Faults(estate, everyone, seed, home / "faults.log")
    for client in everyone:
        client.start()

    began, seconds = time.monotonic(), minutes * 60
    with Watch(estate.nodes, seconds) as watch:
        while (elapsed := time.monotonic() - began) < seconds:
            faults.strike(is_warm=elapsed > seconds / 4)
            time.sleep(CALM_SECONDS)
            clients.await_progress(everyone)
    growth = watch.growth()
    print(f"\n{faults.counts.total()} faults:", ", ".join(f"{it} {count}" for it, count in faults.counts.items()))
    print(f"{sum(client.progress for client in churn):,} queues came and went, each with three connections")

    clients.end(churn)
    ending.bring_to_rest(flows)
    ending.await_no_leftovers(estate, queues)
    estate.cluster.await_whole()
    ending.promote_standby(estate)
    # A fault can cut a link at both its ends.
    close_accounts(estate, flows, allowed_repeats=2 * LINK_PREFETCH * faults.counts.total())
    if minutes < JUDGED_MINUTES:
        print(f"Growth is not judged in a run of under {JUDGED_MINUTES} minutes.")
    else:
        assert not growth, f"resources have grown: {'; '.join(growth)}"
        print("Memory, descriptors and disk are flat.")
    ending.stop_and_verify(estate)


def close_accounts(estate: Estate, flows: Sequence[Flow], allowed_repeats: int) -> None:
    print(f"\n{'':15}{'confirmed':>12}{'redelivered':>12}{'repeated':>12}{'at standby':>12}")
    for flow in flows:
        ledger, compare = flow.ledger, ending.compare_stream if flow.is_stream else ending.compare_queue
        copied = "" if ledger.may_repeat else f"{compare(estate, flow):,}"
        ledger.close(allowed_repeats)
        print(f"{ledger.name:15}{ledger.confirmed:12,}{ledger.redelivered:12,}{ledger.repeated:12,}{copied:>12}")
    print(f"\nAll {sum(flow.ledger.confirmed for flow in flows):,} confirmed messages are accounted for.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="at least 1; 30 by default")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32), help="picks the faults")
    options = parser.parse_args()
    if not 1 <= options.minutes < float("inf"):
        parser.error("--minutes must be at least 1")
    home, began = Path(tempfile.mkdtemp(prefix="leveret-soak-")), time.monotonic()
    print(f"Seed {options.seed}, for {options.minutes:g} minutes, in {home}\n")
    try:
        with Estate(home) as estate:
            soak(estate, home, options.minutes, options.seed)
    except BaseException as failure:
        failure.add_note(f"The seed was {options.seed}. {home} has faults.log, and each node's log and data.")
        raise
    shutil.rmtree(home)
    cores = sum(os.times()[:4]) / (time.monotonic() - began)
    own_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"The soak took {cores:.2f} cores with its nodes, and {own_mib} MiB without them.")


if __name__ == "__main__":
    main()
