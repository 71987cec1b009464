"""A stand-in for the Hugging Face Hub on loopback, with the faults that a test gives it."""

import contextlib
import hashlib
import http.server
import json
import re
import ssl
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from kiln_testing.programs import PATIENCE

Files = Mapping[str, bytes]


@dataclass
class Request:
    target: str
    headers: dict[str, str]


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    # Only this many bytes of the body are sent. The rest follows `gate`, or else never comes.
    cut: int | None = None
    gate: threading.Event | None = None
    has_length: bool = True


def git_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def etag(path: str, content: bytes) -> str:
    large = path.endswith((".safetensors", ".bin", ".onnx"))
    return hashlib.sha256(content).hexdigest() if large else git_hash(content)


def listed(path: str, content: bytes) -> dict[str, Any]:
    entry: dict[str, Any] = {"type": "file", "path": path, "size": len(content)}
    if etag(path, content) == git_hash(content):
        return entry | {"oid": git_hash(content)}
    large = {"oid": etag(path, content), "size": len(content), "pointerSize": 130}
    return entry | {"oid": git_hash(b"a pointer"), "lfs": large}


def refusal(status: int, code: str) -> Answer:
    return Answer(status, headers={"X-Error-Code": code})


class MockHub:
    """`fault` may replace the answer to any request."""

    PAGE = 4

    def __init__(self, certificates: Path | None = None, host: str = "127.0.0.1") -> None:
        self.commits: dict[tuple[str, str], Files] = {}
        self.refs: dict[tuple[str, str], str] = {}
        self.requests: list[Request] = []
        self.fault: Callable[[Request, Answer], Answer | None] = lambda request, answer: None
        # Closing the hub opens it.
        self.gate = threading.Event()
        hub = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                with contextlib.suppress(OSError):
                    hub._serve(self)

            do_HEAD = do_GET

            def log_message(self, format: str, *arguments: Any) -> None:
                pass

        self._server = http.server.ThreadingHTTPServer((host, 0), Handler)
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if certificates else 'http'}://{host}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self) -> None:
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()

    def publish(self, model: str, files: Files, revision: str = "main") -> str:
        """Makes a commit, and returns it."""
        commit = git_hash(repr(sorted(files.items())).encode())
        self.commits[model, commit] = files
        self.refs[model, revision] = self.refs[model, commit] = commit
        return commit

    def downloads(self) -> list[str]:
        """The path of the file in each request for one."""
        found = (re.search(r"/resolve/\w+/([^?]*)", each.target) for each in self.requests)
        return [unquote(match[1]) for match in found if match]

    def stall(self, path: str, after: int) -> None:
        """Holds back the rest of a file until `gate` is set."""

        def hold(request: Request, answer: Answer) -> None:
            if request.target.endswith("/" + path):
                answer.cut, answer.gate = after, self.gate

        self.fault = hold

    def _serve(self, handler: http.server.BaseHTTPRequestHandler) -> None:
        request = Request(handler.path, {k.lower(): v for k, v in handler.headers.items()})
        self.requests.append(request)
        answer = self._answer(request)
        answer = self.fault(request, answer) or answer
        handler.send_response(answer.status)
        length = {"Content-Length": str(len(answer.body))} if answer.has_length else {}
        for name, value in (answer.headers | length).items():
            handler.send_header(name, value)
        handler.end_headers()
        if handler.command == "HEAD":
            return
        handler.wfile.write(answer.body[: answer.cut])
        if answer.gate and answer.gate.wait(PATIENCE):
            handler.wfile.write(answer.body[answer.cut :])

    def _answer(self, request: Request) -> Answer:
        url = urlsplit(request.target)
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)"
        found = re.fullmatch(pattern, url.path)
        if not found or not any(model == found[1] for model, _ in self.refs):
            return refusal(401, "RepoNotFound")
        model, kind, revision, path = map(unquote, found.groups())
        if (model, revision) not in self.refs:
            return refusal(404, "RevisionNotFound")
        commit = self.refs[model, revision]
        files = self.commits[model, commit]
        if kind == "revision":
            return Answer(body=json.dumps({"id": model, "sha": commit}).encode())
        if kind == "tree":
            return self._page(url.path, files, parse_qs(url.query).get("cursor", ["+/0="])[0])
        if path not in files:
            return Answer(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        content = files[path]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{etag(path, content)}"'}
        if wanted := re.fullmatch(r"bytes=(\d+)-", request.headers.get("range", "")):
            headers["Content-Range"] = f"bytes {wanted[1]}-{len(content) - 1}/{len(content)}"
            return Answer(206, content[int(wanted[1]) :], headers)
        return Answer(200, content, headers)

    def _page(self, path: str, files: Files, cursor: str) -> Answer:
        """A cursor has the characters of base64 that a URL must encode."""
        start = int(cursor.removeprefix("+/").removesuffix("="))
        folders = sorted({name.rpartition("/")[0] for name in files} - {""})
        entries = [{"type": "directory", "path": name, "oid": "0" * 40} for name in folders]
        entries += [listed(name, content) for name, content in sorted(files.items())]
        answer = Answer(body=json.dumps(entries[start : start + self.PAGE]).encode())
        if start + self.PAGE < len(entries):
            following = quote(f"+/{start + self.PAGE}=", safe="")
            answer.headers["Link"] = f'<{self.url}{path}?cursor={following}>; rel="next"'
        return answer
