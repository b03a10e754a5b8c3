"""A slow and flaky network in front of one port."""

import contextlib
import queue
import socket
import threading
import time
from typing import Self

from harness.relay import hang_up, in_background


class Wan:
    """Adds `round_trip_seconds`, half in each direction. A cut loses what is on its way; a stall only holds it up."""

    def __init__(self, port: int, round_trip_seconds: float = 0.1, stall_after_bytes: int = 0) -> None:
        self._bytes_until_stall = stall_after_bytes
        self._target, self._delay_seconds = port, round_trip_seconds / 2
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._sockets: set[socket.socket] = set()
        self.is_down = False  # it hangs up on whoever connects
        self.carried_bytes = 0
        self._flows = threading.Event()
        self._flows.set()
        in_background(self._accept)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        hang_up(self._listener)
        self.cut()
        self._flows.set()

    def cut(self) -> None:
        hang_up(*self._sockets.copy())

    def stall(self, seconds: float) -> None:
        self._flows.clear()
        time.sleep(seconds)
        self._flows.set()

    def is_stalled(self) -> bool:
        return not self._flows.is_set()

    def release(self) -> None:
        """Ends the stall that `stall_after_bytes` has begun."""
        self._flows.set()

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                in_background(self._carry, self._listener.accept()[0])

    def _carry(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            self._sockets |= {near, far}
            if self.is_down:
                self.cut()
            back = in_background(self._pump, far, near)
            self._pump(near, far)
            back.join()
            self._sockets -= {near, far}

    def _pump(self, inlet: socket.socket, outlet: socket.socket) -> None:
        on_its_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        delivery = in_background(self._deliver, on_its_way, outlet)
        with contextlib.suppress(OSError):
            while data := inlet.recv(1 << 20):
                self.carried_bytes += len(data)
                on_its_way.put((time.monotonic() + self._delay_seconds, data))
        on_its_way.put((0, b""))
        delivery.join()

    def _deliver(self, on_its_way: queue.SimpleQueue[tuple[float, bytes]], outlet: socket.socket) -> None:
        with contextlib.suppress(OSError):
            outlet.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for due, data in iter(on_its_way.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                self._flows.wait()
                outlet.sendall(data)
                if 0 < self._bytes_until_stall <= len(data):
                    self._flows.clear()
                self._bytes_until_stall -= len(data)
        self._flows.wait()
        hang_up(outlet)
