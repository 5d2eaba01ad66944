"""Proxies and TLS. Every server and proxy here is the test's own, on loopback."""

import base64
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.models.endpoint import proxies
from tests.models.endpoint.asking import ask, chat, checked
from tests.servers import FakeServer, free_port

KEY = "sk-0123456789abcdef"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)


@pytest.fixture
def loopback_is_remote(monkeypatch):
    monkeypatch.setattr(proxies, "_is_loopback", lambda host: False)


@contextmanager
def http_server(status, body=b"", tls=None):
    """Gives every request this answer. Yields its port, and the first line and headers of each request."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            seen.append((self.requestline, {name.lower(): value for name, value in self.headers.items()}))
            self.send_response(status)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_CONNECT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port, seen
        server.shutdown()


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_the_environment_s_proxy_is_used_unless_the_host_is_exempt(variable, monkeypatch, loopback_is_remote):
    with FakeServer() as server, http_server(200, b'{"data": [{"id": "proxied"}]}') as (port, seen):
        monkeypatch.setenv(variable, f"me:secret@127.0.0.1:{port}")
        with pytest.raises(Misuse, match="proxied"):
            checked(server.url)
        [(line, headers)] = seen
        assert line.startswith(f"GET {server.url}/models ")
        assert headers["proxy-authorization"] == f"Basic {base64.b64encode(b'me:secret').decode()}"

        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert ask(server, chat("direct")).output == "direct"
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "proxied"),
    [
        ("localhost, 192.0.2.0/24", "http://192.0.2.7:8000", "http://198.51.100.7:8000"),
        ("2001:db8::/64", "http://[2001:db8::7]:8000", "http://[2001:db8:1::7]:8000"),
        ("2001:db8::7", "http://[2001:db8::7]:8000", "http://[2001:db8::8]:8000"),
        ("*.corp.example", "http://gpu.corp.example", "http://gpu.example"),
        (".Corp.example,", "http://gpu.corp.example:8000", "http://notcorp.example"),
        ("http://gpu.example", "http://gpu.example:8000", "https://gpu.example"),
        ("gpu.example:443,[", "https://gpu.example", "https://gpu.example:8443"),
        ("localhost,*", "http://gpu.example", None),
    ],
)
def test_each_usual_form_of_no_proxy_is_honoured(no_proxy, exempt, proxied, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://proxy.example")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxies.proxy_for(f"{exempt}/v1") is None
    if proxied:
        assert proxies.proxy_for(f"{proxied}/v1") == "http://proxy.example"


def test_a_server_on_this_machine_is_never_behind_a_proxy(monkeypatch):
    with FakeServer() as server, http_server(502) as (port, seen):
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{port}")
        assert ask(server, chat("direct")).output == "direct"
    assert seen == []


def test_a_tunnel_shows_the_proxy_no_key_and_the_user_no_password(monkeypatch, loopback_is_remote):
    monkeypatch.setenv("MODELEVAL_API_KEY", KEY)
    with FakeServer() as server, http_server(407) as (port, seen):
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:secret@127.0.0.1:{port}")
        with pytest.raises(Misuse, match="the proxy answered 407") as caught:
            checked(server.model.replace("http:", "https:"))
    assert seen[0][0].startswith("CONNECT ")
    assert KEY not in str(seen)
    assert "secret" not in str(caught.value)


def test_a_socks_proxy_is_refused_and_not_passed_by(monkeypatch, loopback_is_remote):
    monkeypatch.setenv("ALL_PROXY", f"socks5://me:secret@127.0.0.1:{free_port()}")
    with FakeServer() as server, pytest.raises(Misuse, match="not an HTTP proxy") as caught:
        checked(server.model)
    assert "secret" not in str(caught.value)
    assert server.headers == []


def test_a_certificate_must_be_trusted(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with http_server(200, b'{"data": [{"id": "private"}]}', tls) as (port, seen):
        with pytest.raises(Misuse, match="certificate verify failed"):
            checked(f"https://127.0.0.1:{port}/v1")
        assert seen == []
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with pytest.raises(Misuse, match="private"):
            checked(f"https://127.0.0.1:{port}/v1")
