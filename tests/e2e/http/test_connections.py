"""HTTP/1.1 itself, on raw sockets."""

import re
import resource
import socket

import pytest
from kiln_testing.http_calls import encoded, head_of, post_of
from kiln_testing.programs import BIN, SERVER_DEFAULTS, assert_failed, eventually, run

INFER = "/v2/models/layer_norm/infer"
BODY = encoded(
    {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 8], "data": [*range(8)]}]}
)
LIVE = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"


def test_http_is_off_unless_it_is_asked_for(serve, monkeypatch):
    monkeypatch.delitem(SERVER_DEFAULTS, "KILN_HTTP_ADDRESS")
    assert "http=" not in serve().log


def test_a_unix_socket_is_served_and_removed(serve, dial, tmp_path):
    server = serve("--http-address", f"unix:{tmp_path}/s")
    assert dial(server).send(LIVE).reply().ok() == {"live": True}
    server.stop()
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize("host", ["localhost", "[::1]"])
def test_a_name_and_an_ipv6_address_are_served(serve, host):
    try:
        socket.create_server(
            (host.strip("[]"), 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    server = serve("--http-address", f"{host}:0")
    assert re.search(rf"listening: .* http={re.escape(host)}:[1-9]\d*$", server.log, re.MULTILINE)
    assert server.http("/health").status == 200


def test_an_address_in_use_is_named(web):
    finished = run(BIN / "kiln-server", "--http-address", web.http_address, env=SERVER_DEFAULTS)
    assert_failed(finished, f"--http-address {web.http_address}", "in use")


def test_pipelined_requests_are_answered_in_order(web, dial):
    missing = post_of("/missing", b"x" * 100)
    connection = dial(web).send((post_of(INFER, BODY) + b"\r\n" + missing + LIVE) * 300)
    for _ in range(300):
        assert [connection.reply().status for _ in range(3)] == [200, 404, 200]


def test_a_chunked_body_may_arrive_a_byte_at_a_time(web, dial):
    chunks = b"".join(b"%x;a=b\r\n%s\r\n" % (len(part), part) for part in (BODY[:20], BODY[20:]))
    connection = dial(web)
    for byte in head_of(INFER, None) + chunks + b"0\r\nTrailer: a\r\n\r\n":
        connection.send(bytes([byte]))
    assert connection.reply().ok() == web.http(INFER, BODY).ok()
    assert connection.send(LIVE).reply().status == 200


def test_continue_is_sent_only_for_a_body_that_is_wanted(web, dial):
    connection = dial(web).send(head_of(INFER, len(BODY), "Expect: 100-continue"))
    assert connection.reply().status == 100
    assert connection.send(BODY).reply().status == 200
    connection.send(head_of(INFER, 1 << 40, "Expect: 100-continue"))
    assert "--max-request-bytes" in connection.reply().error(413)
    assert connection.ends()


def test_head_gives_the_headers_of_get(web, dial):
    connection = dial(web).send(LIVE.replace(b"GET", b"HEAD") + LIVE)
    head, get = connection.reply(has_body=False), connection.reply()
    assert (head.status, int(head.headers["content-length"])) == (200, len(get.body))


@pytest.mark.parametrize(
    "request_",
    [b"GET /health HTTP/1.0\r\n\r\n", LIVE.replace(b"Host", b"Connection: close\r\nHost")],
)
def test_a_caller_may_ask_for_the_connection_to_end(web, dial, request_):
    connection = dial(web).send(request_)
    reply = connection.reply()
    assert (reply.status, reply.headers["connection"]) == (200, "close")
    assert connection.ends()


def test_a_wrong_path_or_method_is_explained(web):
    assert 'did you mean "/embed"' in web.http("/embedd", {}).error(404)
    assert web.http("/v1/chat/completions", {}).json()["error"]["type"] == "invalid_request_error"
    assert set(web.http("/v2/systemsharedmemory/status").json()) == {"error"}
    for reply, allowed in [(web.http("/embed"), "POST"), (web.http("/health", {}), "GET, HEAD")]:
        assert (reply.status, reply.headers["allow"]) == (405, allowed)
    for target in ("/health/", "//health", "/health?probe", "http://localhost/health"):
        assert web.http(target).status == 200


BROKEN = {
    "no HTTP": (b"\x16\x03\x01\x02\x00\x01", 400),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
    "two lengths": (head_of(INFER, 1, "Content-Length: 2"), 400),
    "a length and chunks": (head_of(INFER, 1, "Transfer-Encoding: chunked"), 400),
    "another coding": (head_of(INFER, None).replace(b"chunked", b"gzip") + LIVE, 400),
    "a bad chunk": (head_of(INFER, None) + b"z\r\n", 400),
    "an endless chunk line": (head_of(INFER, None) + b"1;" + b"a" * 100_000, 431),
    "a long header": (head_of(INFER, 0, "A: " + "a" * 100_000), 431),
    "many headers": (head_of(INFER, 0, *(f"A{n}: a" for n in range(200))), 431),
}


@pytest.mark.parametrize(("data", "status"), BROKEN.values(), ids=BROKEN)
def test_broken_framing_ends_the_connection_with_an_error(web, dial, data, status):
    connection = dial(web).send(data)
    assert connection.reply().error(status)
    assert connection.ends()


def test_a_body_that_ends_early_gets_an_error(web, dial):
    connection = dial(web).send(post_of(INFER, BODY)[:-1])
    connection.socket.shutdown(socket.SHUT_WR)
    assert "before its request had arrived" in connection.reply().error(400)


def test_a_refusal_keeps_the_connection_if_the_body_is_short(web, dial):
    connection = dial(web).send(head_of("/missing", len(LIVE)))
    assert connection.reply().status == 404
    assert connection.send(LIVE + post_of(INFER, BODY)).reply().ok()["outputs"]


def test_an_idle_connection_is_closed(serve, dial):
    connection = dial(serve("--http-idle-timeout", "1s"))
    assert connection.send(LIVE).reply().headers["connection"] == "keep-alive"
    assert connection.ends()


def test_an_old_connection_is_asked_to_reconnect(serve, dial):
    connection = dial(serve("--max-connection-age", "200ms"))
    eventually(lambda: connection.send(LIVE).reply().headers["connection"] == "close")
    assert connection.ends()


def test_silent_connections_make_way_for_a_new_one(serve, dial):
    server = serve("--max-http-connections", 4, "--http-idle-timeout", "1h")
    silent = [dial(server) for _ in range(4)]
    assert server.http("/health").status == 200
    assert silent[0].ends()
    server.wait_for_log("--max-http-connections")


def test_it_outlives_running_out_of_descriptors(serve, dial):
    server = serve()
    pid, kind = server.process.pid, resource.RLIMIT_NOFILE
    limits = resource.prlimit(pid, kind)
    resource.prlimit(pid, kind, (0, limits[1]))
    connection = dial(server).send(LIVE)
    server.wait_for_log("cannot accept an HTTP connection: Too many open files")
    resource.prlimit(pid, kind, limits)
    assert connection.reply().status == 200
