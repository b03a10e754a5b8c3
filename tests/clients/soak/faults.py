"""Faults, dealt from a shuffled deck so that even a short run meets most kinds.

The seed decides their order, victims and lengths. Their timing against the load does not replay.
"""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from harness.node import Node
from harness.wan import Wan
from soak.clients import Client
from soak.estate import Estate

# On either side of the 1.2 s after which a node counts as down, and of the 5 s for which a classic queue is waited for.
SHORTEST_SECONDS, USUAL_SECONDS, LONGEST_SECONDS = 0.2, 1.0, 8.0


class Faults:
    def __init__(self, estate: Estate, clients: Sequence[Client], seed: int, log: Path) -> None:
        self.counts: Counter[str] = Counter()
        self._estate, self._clients, self._log = estate, clients, log
        self._chance = random.Random(seed)
        self._deck: list[str] = []

    def strike(self, *, is_warm: bool) -> None:
        """One fault, from its start to its end. Once warm, the standby and the far site run on, to show their leaks."""
        estate, chance = self._estate, self._chance
        anyone, other = chance.sample(estate.cluster.nodes, 2)
        mortal, second_mortal = chance.sample([estate.mortal, estate.disposable], 2)
        relay = estate.cluster.relay
        end_elsewhere = Node.freeze if is_warm else Node.kill
        faults: dict[str, tuple[Callable[..., object], Sequence[Node]]] = {
            "kill": (Node.kill, [mortal]),
            "kill two": (lambda one, two: (one.kill(), two.kill()), [mortal, second_mortal]),
            "stop": (Node.stop, [mortal]),
            "wipe": (self._wipe, [estate.disposable]),
            "freeze": (Node.freeze, [anyone]),
            "freeze and kill": (lambda frozen, killed: (frozen.freeze(), killed.kill()), [estate.steady, mortal]),
            "isolate": (relay.isolate, [anyone]),
            "cut both ways": (self._cut_both_ways, [anyone, other]),
            "cut one way": (relay.cut, [anyone, other]),
            "drop clients": (self._drop_clients, [mortal]),
            "cut links": (lambda: take_down(estate.link_wans.values()), []),
            "cut standby": (lambda: take_down(estate.sites.wans), []),
            "lose far site": (end_elsewhere, [estate.far]),
            "lose standby": (end_elsewhere, [estate.standby]),
        }
        self._deck = self._deck or chance.sample(list(faults), len(faults))
        name, seconds = self._deck.pop(), chance.triangular(SHORTEST_SECONDS, LONGEST_SECONDS, USUAL_SECONDS)
        inflict, victims = faults[name]
        labels = {node: label for label, node in estate.nodes.items()}
        self._note(f"{name} {[labels[victim] for victim in victims]} for {seconds:.1f} s")
        inflict(*victims)
        self.counts[name] += 1
        time.sleep(seconds)
        estate.start()
        if name == "wipe":
            estate.cluster.await_whole()  # until it votes again, the cluster has no node to spare
        self._note("undone")

    def _wipe(self, victim: Node) -> None:
        """The guarantees hold only if the others have all that it had."""
        self._estate.cluster.await_whole()
        victim.kill()
        victim.wipe()

    def _cut_both_ways(self, one: Node, two: Node) -> None:
        self._estate.cluster.relay.cut(one, two)
        self._estate.cluster.relay.cut(two, one)

    def _drop_clients(self, node: Node) -> None:
        for client in self._clients:
            if client.node is node:
                client.cut_off()

    def _note(self, text: str) -> None:
        with self._log.open("a") as log:
            print(time.strftime("%T", time.gmtime()), text, file=log)


def take_down(wans: Iterable[Wan]) -> None:
    for wan in wans:
        wan.is_down = True
        wan.cut()
