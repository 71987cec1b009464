"""Requests to a server's --http-address: whole ones, and bytes on a socket."""

import http.client
import json
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message
from typing import Any, NoReturn, Self


def refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


@dataclass
class Reply:
    status: int
    headers: Message
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body.decode(), parse_constant=refuse_constant)

    def ok(self) -> Any:
        """The JSON of a reply that must be a success."""
        assert self.status == 200, self
        return self.json()

    def error(self, status: int) -> str:
        """The message of a reply that must have this status, whichever API's shape it has."""
        assert self.status == status, self
        error = self.json().get("error", self.json())
        return error if isinstance(error, str) else str(error["message"])


def encoded(body: Any) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def http_request(
    address: str,
    target: str,
    body: Any = None,
    *,
    timeout: float,
    method: str = "",
    headers: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
) -> Reply:
    """A GET, or a POST if there is a body. A body that is not bytes is sent as JSON."""
    connection = (
        http.client.HTTPConnection(address, timeout=timeout)
        if tls is None
        else http.client.HTTPSConnection(address, timeout=timeout, context=tls)
    )
    try:
        data = None if body is None else encoded(body)
        method = method or ("GET" if body is None else "POST")
        connection.request(method, target, data, dict(headers or {}))
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


def head_of(target: str, size: int | None, *lines: str) -> bytes:
    """The head of a POST, whose body is chunked if it has no size."""
    length = "Transfer-Encoding: chunked" if size is None else f"Content-Length: {size}"
    return "\r\n".join(
        [f"POST {target} HTTP/1.1", "Host: localhost", length, *lines, "", ""]
    ).encode()


def post_of(target: str, body: Any, *lines: str) -> bytes:
    return head_of(target, len(encoded(body)), *lines) + encoded(body)


class RawConnection:
    """A connection to HOST:PORT or unix:PATH that sends exactly what it is given."""

    def __init__(self, address: str, timeout: float) -> None:
        if address.startswith("unix:"):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(address.removeprefix("unix:"))
        else:
            host, port = address.rsplit(":", 1)
            self.socket = socket.create_connection((host.strip("[]"), int(port)))
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(timeout)
        self.input = self.socket.makefile("rb")

    def send(self, data: bytes) -> Self:
        self.socket.sendall(data)
        return self

    def reply(self, has_body: bool = True) -> Reply:
        version, status, _ = self.input.readline().split(b" ", 2)
        assert version == b"HTTP/1.1"
        headers = http.client.parse_headers(self.input)
        size = int(headers.get("content-length", 0)) if has_body else 0
        return Reply(int(status), headers, self.input.read(size))

    def ends(self) -> bool:
        """Waits for the server to close it. False if the server sends something instead."""
        return self.input.read(1) == b""

    def close(self) -> None:
        self.input.close()
        self.socket.close()
