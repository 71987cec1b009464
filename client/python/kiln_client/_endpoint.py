"""A server's address and credentials, and the ways that a channel can go there."""

import ipaddress
import json
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from ._errors import InvalidArgumentError

# PEM as bytes, or the path of a file that holds it.
Pem = bytes | str | os.PathLike[str]
Metadata = tuple[tuple[str, str], ...]

# What gRPC may send again. A repeated Start, Step or Publish gets the reply that the first did.
# gRPC repeats a stream only until its first reply.
_SAFE_TO_REPEAT = [
    {"service": "kiln.v1.Inference"},
    {"service": "kiln.v1.Text"},
    {"service": "kiln.v1.Image"},
    *({"service": "kiln.v1.Models", "method": name} for name in ("List", "Describe", "Export")),
    *(
        {"service": "kiln.v1.Training", "method": name}
        for name in ("Start", "Step", "Publish", "Get")
    ),
]

_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.http2.max_frame_size": 2**24 - 1,
    "grpc.http2.lookahead_bytes": 32 << 20,
    # A request that is larger than this is never retried, and the default is 256 KiB.
    "grpc.per_rpc_retry_buffer_size": 2**31 - 1,
    # The defaults are 1 s, 120 s and 30 s, but a replica is replaced in less than a second.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2000,
    "grpc.dns_min_time_between_resolutions_ms": 500,
    # Finds a machine that has gone without closing its connections.
    "grpc.keepalive_time_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.use_local_subchannel_pool": 1,
}


@dataclass(frozen=True)
class Tls:
    """Each file is given by its path, or as bytes."""

    # The certificate authorities to trust. Default: the system's authorities.
    authorities: Pem | None = None
    # The client's certificate and key, for mutual TLS. Both or neither.
    certificate: Pem | None = None
    key: Pem | None = field(default=None, repr=False)
    # The name that the server's certificate must have. Default: the host in the address.
    server_name: str | None = None


def _read_pem(what: str, source: Pem | None, label: str) -> bytes | None:
    """Reads and checks PEM, since gRPC reports a bad certificate or key only in its log."""
    if source is None:
        return None
    if isinstance(source, str) and "-----BEGIN" in source:
        source = source.encode()
    pem = source if isinstance(source, bytes) else Path(source).read_bytes()
    if f"{label}-----".encode() not in pem:
        raise InvalidArgumentError(f"the TLS {what} is not a {label} in PEM format")
    # OpenSSL would ask for the passphrase on the terminal.
    if b"ENCRYPTED" in pem:
        raise InvalidArgumentError(f"the TLS {what} has a passphrase; remove it with openssl pkey")
    return pem


def _credentials(tls: Tls) -> Any:
    if (tls.certificate is None) != (tls.key is None):
        raise InvalidArgumentError("a client's certificate and its key go together")
    return grpc.ssl_channel_credentials(
        _read_pem("authority", tls.authorities, "CERTIFICATE"),
        _read_pem("key", tls.key, "PRIVATE KEY"),
        _read_pem("certificate", tls.certificate, "CERTIFICATE"),
    )


def _service_config(policy: str, ready_only: bool = False) -> str:
    # When only ready replicas are called, waiting does not help: another is ready now or none is.
    attempts, backoff = (3, "0.002s") if ready_only else (5, "0.02s")
    retries = {
        "maxAttempts": attempts,
        "initialBackoff": backoff,
        "maxBackoff": "1s",
        "backoffMultiplier": 2.5,
        # gRPC's server cancels a call that arrives just as it stops.
        "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
    }
    config: dict[str, object] = {
        "loadBalancingConfig": [{policy: {}}],
        "methodConfig": [{"name": _SAFE_TO_REPEAT, "retryPolicy": retries}],
    }
    if ready_only:
        config["healthCheckConfig"] = {"serviceName": ""}
    return json.dumps(config)


READY_REPLICAS = _service_config("round_robin", ready_only=True)
ALL_REPLICAS = _service_config("round_robin")
ONE_REPLICA = _service_config("pick_first")


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def _is_proxied(host: str) -> bool:
    """By gRPC's rules, whether a proxy and not this machine resolves the name."""
    if not any(map(os.environ.get, ("grpc_proxy", "https_proxy", "http_proxy"))):
        return False
    variable = "no_grpc_proxy" if "no_grpc_proxy" in os.environ else "no_proxy"
    direct = os.environ.get(variable, "").lower().split(",")
    return not any(host.lower().endswith(each.strip()) for each in direct if each.strip())


class Endpoint:
    def __init__(self, address: str, token: str | None, tls: Tls | bool) -> None:
        # gRPC would take a bare port for a host, and a URL for a host called "http".
        if not address or address.isdigit() or address.startswith((":", "http://", "https://")):
            raise InvalidArgumentError(f"an address is HOST:PORT or unix:PATH, not {address!r}")
        self.address = address
        self.metadata: Metadata = ()
        if token is not None:
            token = token.strip()
            if not token or not all("!" <= character <= "~" for character in token):
                raise InvalidArgumentError("a token is one word of printable ASCII")
            self.metadata = (("authorization", f"Bearer {token}"),)
        if not isinstance(tls, Tls | bool | None):
            raise InvalidArgumentError("tls is True, False or a Tls, such as Tls(authorities=PATH)")
        chosen = Tls() if tls is True else tls
        self._credentials = _credentials(chosen) if chosen else None
        self._server_name = chosen.server_name if chosen else None

        self._name = address.removeprefix("dns:///")
        self._host, _, self._port = self._name.rpartition(":")
        ip = _ip_address(self._host)
        self._is_local = self._host == "localhost" or bool(
            ip and (ip.is_loopback or ip.is_unspecified)
        )
        self._is_list = address.startswith(("ipv4:", "ipv6:"))
        # Whether the address always means a single server.
        self.is_single = (
            "," not in address
            if self._is_list
            else self._is_local or ip is not None or address.startswith(("unix:", "unix-abstract:"))
        )
        # The service configs that a call tries in turn. The second takes over when no replica is
        # ready, and when one dies part way through its reply, after which gRPC does not retry.
        self.routes = [ONE_REPLICA] if self.is_single else [READY_REPLICAS, ALL_REPLICAS]

    def traced(self, traceparent: str | None) -> Metadata:
        """The metadata of a call. A `traceparent` that gRPC cannot carry is left out, since it
        is often another caller's header, and a bad one must not fail the call."""
        if not (traceparent and traceparent.isascii() and traceparent.isprintable()):
            return self.metadata
        return (*self.metadata, ("traceparent", traceparent))

    def replicas(self) -> list[str]:
        """A target for each replica, in an order that all clients share, if it can tell."""
        if self._is_list:
            return sorted(self.address[:5] + each for each in self.address[5:].split(","))
        if _is_proxied(self._host):
            return []
        try:
            found = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            return []
        return sorted(
            f"ipv6:[{ip!s}]:{port!s}" if family == socket.AF_INET6 else f"ipv4:{ip!s}:{port!s}"
            for family, _, _, _, (ip, port, *_) in found
        )

    def open(self, service_config: str, replica: str | None = None, api: Any = grpc) -> Any:
        """A channel of `api`, which is grpc or grpc.aio. Its first call connects it."""
        options: dict[str, object] = {**_OPTIONS, "grpc.service_config": service_config}
        resolved = replica is not None and not self._is_list
        if self._is_local or resolved:
            options["grpc.enable_http_proxy"] = 0
        if self._server_name:
            options["grpc.ssl_target_name_override"] = self._server_name
        elif resolved:
            # The server's certificate is for the host's name, not for the replica's address.
            options["grpc.default_authority"] = self._name
        target = replica or self.address
        if self._credentials is None:
            return api.insecure_channel(target, list(options.items()))
        return api.secure_channel(target, self._credentials, list(options.items()))
