"""A DNS server that knows one address."""

import socket
import socketserver
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager

TYPE_A = b"\0\1"


@contextmanager
def resolver(address: str) -> Iterator[None]:
    """Listens on the IPv4 `address`, and gives it as that of every name."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            query, channel = self.request
            # After the header: a name that ends with a zero, a type and a class.
            question = query[12 : query.index(0, 12) + 5]
            answers = int(question[-4:-2] == TYPE_A)
            header = query[:2] + struct.pack("!5H", 0x8180, 1, answers, 0, 0)
            # It begins with a pointer to the question's name.
            record = struct.pack("!3HIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(address)
            channel.sendto(header + question + record * answers, self.client_address)

    with socketserver.UDPServer((address, 53), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
