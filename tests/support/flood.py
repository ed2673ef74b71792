"""Connections that send as fast as a front reads."""

import os
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from support.wire import MIB, Connection, batch, produce_request

RECORD_BYTES = 256 * 1024


@contextmanager
def flood(wires: Sequence[Connection], topic: str) -> Iterator[None]:
    """Connection n writes to partition n, and waits for no response. They are closed at the end."""

    def send(wire: Connection, partition: int) -> None:
        frame = wire.frame(produce_request(topic, {partition: batch(os.urandom(RECORD_BYTES))}))
        with suppress(OSError):
            while True:
                wire.socket.sendall(frame)

    def discard(wire: Connection) -> None:
        with suppress(OSError):
            while wire.socket.recv(MIB):
                pass

    def cut(wire: Connection) -> None:
        with suppress(OSError):
            wire.socket.shutdown(socket.SHUT_RDWR)

    with ExitStack() as stack:
        for partition, wire in enumerate(wires):
            stack.enter_context(wire)
            for work, *arguments in ((send, wire, partition), (discard, wire)):
                thread = threading.Thread(target=work, args=arguments)
                thread.start()
                stack.callback(thread.join)
        for wire in wires:
            stack.callback(cut, wire)
        yield
