"""Certificates for the tests and the trials."""

from pathlib import Path

from kiln_testing.programs import run, succeeded


def write_certificates(folder: Path, server: str) -> Path:
    """Writes ca, tls (for `server`, such as DNS:kiln) and client, each a .crt and a .key."""
    folder.mkdir()
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    signed += ["-addext", f"subjectAltName={server}"]
    for name, extra in {"ca": [], "tls": signed, "client": signed}.items():
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        succeeded(run("openssl", "req", "-x509", *key, *files, *extra, cwd=folder))
    return folder


def tls_flags(folder: Path, mutual: bool = False) -> list[object]:
    """The server's flags for one of the folders of the fixture `pki`."""
    flags = ["--tls-cert-file", folder / "server.pem", "--tls-key-file", folder / "server.key"]
    return flags + (["--tls-client-ca-file", folder / "ca.pem"] if mutual else [])
