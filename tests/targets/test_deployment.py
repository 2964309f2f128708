"""An HTTP target at a fixed address, through whole jobs on a service."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.project import CONTAINS, Project, rows, suite
from tests.support.service import Deployment


class Staging(BaseHTTPRequestHandler):
    def do_GET(self):
        commit, answer = self.server.deployed
        self.send_response(200)
        self.end_headers()
        self.wfile.write((commit if self.path == "/version" else answer).encode())

    def log_message(self, *_):
        pass


def test_a_pull_request_is_judged_on_its_own_deployment_or_not_at_all(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Staging) as staging:
        threading.Thread(target=staging.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{staging.server_port}"
        http = {"url": f"{url}/ask", "method": "GET", "version_path": "/version"}
        repos = {"app": {"url": tmp_path / "app", "http": [{"url": url}]}}
        with Deployment(tmp_path / "service", {"repos": repos}) as service:
            app = Project(tmp_path / "app", "app", service, None)
            written = suite(scorers=[CONTAINS]) | {"target": {"http": http, "concurrency": 2}}
            main = app.push(written, rows(12), **{"server.py": "good"})
            staging.deployed = main, "right"
            assert app.result(main)["mean"] == 1

            broken = app.propose("broken", **{"server.py": "bad"})
            early = service.client().finish({"repo": "app", "sha": broken})
            assert early["state"] == "error" and f"does not name commit {broken[:10]}" in early["error"]

            staging.deployed = broken, "wrong"
            result = app.result(broken)
            assert (result["verdict"], result["mean"], result["baseline"]["mean"]) == ("fail", 0, 1)
        staging.shutdown()
