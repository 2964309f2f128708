"""A TLS proxy on loopback. As many do, it passes on its upstream's Host, and says 502 when that is down."""

import http.client
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers import program


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: value for name, value in self.headers.items() if name != "Host"}
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as upstream:
                upstream.request(self.command, self.path, body, headers)
                reply = upstream.getresponse()
                content = reply.read()
        except (OSError, http.client.HTTPException):
            self.send_error(502)
            return
        self.send_response_only(reply.status)
        for header in reply.getheaders():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = forward

    def log_message(self, *_):
        pass


@contextmanager
def tls_proxy(folder, upstream):
    """Gives its address. The certificate signs itself."""
    pem = folder / "proxy.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", pem]
    command = [program("openssl"), "req", "-x509", *key, "-subj", "/CN=127.0.0.1"]
    certificate = subprocess.run(command, check=True, capture_output=True).stdout
    pem.write_bytes(pem.read_bytes() + certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forward) as server:
        server.upstream = upstream
        server.handle_error = lambda *_: None  # a browser drops the connections that it opened ahead
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()
