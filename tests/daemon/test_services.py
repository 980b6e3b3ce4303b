"""Real services, checked by real daemons, and named over real DNS sockets."""

import contextlib
import http.server
import socket
import threading

import dns.message
import dns.query
import pytest

from tests.daemon.harness import command, connect, read_all, until


@contextlib.contextmanager
def web_server(host):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(self.server.status if self.path == "/ok?deep=1" else 404)
            self.end_headers()

    with http.server.HTTPServer((host, 0), Handler) as server:
        server.status = 200
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_dns_follows_the_health_of_services(mesh):
    host, config, port = mesh.new_host(), mesh.folder / "b.toml", mesh.new_port()
    with web_server(host) as web, socket.create_server((host, 0), backlog=1000) as db:
        config.write_text(f'service = ["Web={web.server_port}/ok?deep=1"]')
        a = mesh.start("a", f"--dns={(dns_host := mesh.new_host())}:{port}", "--dns-domain=Fleet.test.")
        b = mesh.start("b", f"--config={config}", join=a, host=host)

        def addresses(name, send=dns.query.udp):
            query = dns.message.make_query(f"{name}.fleet.test", "A")
            return [record.address for each in send(query, dns_host, 20, port).answer for record in each]

        a.wait_up()
        until(lambda: addresses("web.service") == [host])
        assert addresses("web.service", dns.query.tcp) == [host]
        assert b.metric("service_healthy", service="web") == 1

        web.status = 503
        until(lambda: addresses("web.service") == [])
        assert "status 503" in b.status()["services"]["web"]["error"]

        config.write_text(f"[service]\ndb = {db.getsockname()[1]}")
        b.reload()
        until(lambda: addresses("db.service") == [host])
        assert list(b.status()["services"]) == ["db"]

        with connect(f"{dns_host}:{port}") as link:
            link.sendall(b"\0\3abc")
            assert read_all(link) == b""
        assert a.metric("dns_queries_total", result="dropped") == 1
    assert "Traceback" not in a.log + b.log


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--service=my.db=5432", "DNS cannot carry the service name 'my.db'"),
        ("--service=db=example.com:5432", "with a port of this host"),
        ("--service=db", "is not NAME=PORT[/PATH]"),
        ("--target-tag=db:role=x", "does not begin with a target's name"),
    ],
)
def test_a_wrong_service_is_refused_with_its_cause(mesh, flag, words):
    assert words in command("run", "--check", f"--key-file={mesh.key_file}", flag).stderr
