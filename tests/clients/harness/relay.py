"""A TCP relay in front of each node's peer port, so that a test can partition nodes without root.

A cut is a black hole, not a reset. Bytes and hang-ups wait in it and arrive once it heals, as TCP would resend them.
"""

import contextlib
import socket
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.node import Node

LOOKUP_ATTEMPTS = 3  # a read of /proc/net/tcp skips lines while sockets come and go


class Relay:
    def __init__(self, nodes: Sequence[Node], peer_ports: Sequence[int]) -> None:
        self._nodes = nodes
        self._changed = threading.Condition()
        self._cuts: set[tuple[Node, Node]] = set()
        self._is_closed = False
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in nodes]
        self._sockets = set(listeners)
        self.ports: list[int] = [listener.getsockname()[1] for listener in listeners]
        for arguments in zip(listeners, nodes, peer_ports, strict=True):
            in_background(self._accept, *arguments)

    def cut(self, sender: Node, receiver: Node) -> None:
        """One way, whichever of the two dialled."""
        with self._changed:
            self._cuts.add((sender, receiver))

    def isolate(self, node: Node) -> None:
        for other in self._nodes:
            if other is not node:
                self.cut(node, other)
                self.cut(other, node)

    def heal(self) -> None:
        with self._changed:
            self._cuts.clear()
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            hang_up(*self._sockets)
        self.heal()

    def _accept(self, listener: socket.socket, target: Node, port: int) -> None:
        with listener, contextlib.suppress(OSError):
            while True:
                in_background(self._carry, listener.accept()[0], target, port)

    def _carry(self, near: socket.socket, target: Node, port: int) -> None:
        with near, socket.socket() as far, contextlib.suppress(OSError):
            if (source := self._owner(near)) is None:
                return  # it has died already
            self._await_path(source, target)
            if far.connect_ex(("127.0.0.1", port)) != 0:
                self._await_path(target, source)  # the refusal has to travel too
                return
            with self._changed:
                if self._is_closed:
                    return
                self._sockets |= {near, far}
            back = in_background(self._pump, far, near, target, source)
            self._pump(near, far, source, target)
            back.join()
            with self._changed:
                self._sockets -= {near, far}

    def _pump(self, inlet: socket.socket, outlet: socket.socket, sender: Node, receiver: Node) -> None:
        with contextlib.suppress(OSError):
            outlet.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            try:
                data = inlet.recv(1 << 18)
            except OSError:
                data = b""
            self._await_path(sender, receiver)
            if not data:
                hang_up(outlet)
                return
            # That the receiver is gone is for the other direction to tell, which may be cut.
            with contextlib.suppress(OSError):
                outlet.sendall(data)

    def _await_path(self, sender: Node, receiver: Node) -> None:
        with self._changed:
            self._changed.wait_for(lambda: (sender, receiver) not in self._cuts)

    def _owner(self, accepted: socket.socket) -> Node | None:
        """The node whose process holds the other end."""
        ports = [f"{address[1]:04X}" for address in (accepted.getpeername(), accepted.getsockname())]
        for _ in range(LOOKUP_ATTEMPTS):
            rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
            sockets = {f"socket:[{row[9]}]" for row in rows if [row[1][-4:], row[2][-4:]] == ports}
            for node in self._nodes:
                if sockets & open_files(node):
                    return node
        return None


def open_files(node: Node) -> set[str]:
    files = set()
    with contextlib.suppress(OSError):
        for descriptor in Path(f"/proc/{node.pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                files.add(str(descriptor.readlink()))
    return files


def hang_up(*sockets: socket.socket) -> None:
    """Unlike `close`, this wakes the threads that wait on them."""
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
