"""Real fairdraw processes, for tests, benchmarks and the chaos run.

with Deployment(tmp_path, {"providers": {...}, "repos": {...}}, redis_url=url, workers=2) as service:
    job = service.client().finish({"repo": "app", "sha": "main"})
"""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlencode

from runner.ledger.tokens import create_token
from runner.service import Service
from runner.settings import load_settings
from runner.views.tokens import Principal, TokenRequest
from tests.support.forks import Fork
from tests.support.servers import free_port, listening, until

FAIRDRAW = str(Path(sys.executable).with_name("fairdraw"))
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR")


def environment(env=None):
    """Without CI's variables, or anyone's keys and settings."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
        name: str(value) for name, value in (env or {}).items()
    }


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def start_cli(*args, cwd=None, env=None):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([FAIRDRAW, *map(str, args)], cwd=cwd, env=environment(env), text=True, **pipes)


def cli(*args, cwd=None, env=None, timeout=110):
    with NamedTemporaryFile("r") as out, NamedTemporaryFile("r") as err:
        process = Fork([FAIRDRAW, *map(str, args)], cwd or Path.cwd(), environment(env), out.name, err.name)
        try:
            return Ran(process.wait(timeout), out.read(), err.read())
        finally:
            process.kill()


def fresh_cli(*args, cwd=None, env=None, timeout=110):
    """From the installed script, with nothing imported beforehand."""
    with start_cli(*args, cwd=cwd, env=env) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return Ran(process.returncode, out, err)


def write_settings(path, settings):
    """Write a dict as TOML. Keys whose value is None are left out."""
    path.write_text("".join(f"{pair}\n" for pair in _pairs(settings)))
    return path


def _pairs(table):
    return [f"{json.dumps(key)} = {_toml(value)}" for key, value in table.items() if value is not None]


def _toml(value):
    if isinstance(value, dict):
        return f"{{{', '.join(_pairs(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, default=str)


@dataclass
class Reply:
    status: int
    headers: Message
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Client:
    def __init__(self, port, token=None):
        self.port = port
        self.token = token

    def request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=110)
        try:
            token = {"Authorization": f"Bearer {self.token}"} if self.token else {}
            connection.request(method, path, body, token | (headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path, **query):
        return self.request("GET", f"{path}?{urlencode(query)}" if query else path)

    def post(self, path, body=None):
        return self.request("POST", path, json.dumps(body or {}), {"Content-Type": "application/json"})

    def start(self, body):
        """Post a job that must be accepted."""
        reply = self.post("/v1/jobs", body)
        assert reply.status in (200, 202), f"{reply.status}: {reply.text}"
        return reply.json

    def wait(self, job, seconds=100):
        """Poll a job to its end, through outages of the API or the ledger."""
        deadline = time.monotonic() + seconds
        while job["state"] in ("queued", "running"):
            assert time.monotonic() < deadline, f"the job did not end: {job}"
            try:
                reply = self.get(f"/v1/jobs/{job['id']}", wait=5)
            except (OSError, http.client.HTTPException):
                reply = None
            if reply is None or reply.status == 503:
                time.sleep(0.1)
                continue
            assert reply.status == 200, f"{reply.status}: {reply.text}"
            job = reply.json
        return job

    def finish(self, body, seconds=100):
        return self.wait(self.start(body), seconds)


class Process:
    """A `serve` or a `worker`. Its log is kept across restarts."""

    def __init__(self, args, env, log_file, port=None):
        self.args, self.env, self.log_file, self.port = args, env, log_file, port

    def start(self, wait=True):
        with self.log_file.open("ab") as log:
            self._log_start = log.tell()
            args, cwd, env = [FAIRDRAW, *map(str, self.args)], self.log_file.parent, environment(self.env)
            if "PYTEST_VERSION" in os.environ:  # benchmarks pay for a start, as users do
                self.process = Fork(args, cwd, env, self.log_file, self.log_file)
            else:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                self.process = subprocess.Popen(args, cwd=cwd, env=env, **streams)
        self.pid = self.process.pid
        return self.ready() if wait else self

    def ready(self):
        until(self._is_ready, what=f"fairdraw {self.args[0]}")
        return self

    def _is_ready(self):
        assert self.alive, f"fairdraw {self.args[0]} ended:\n{self.log}"
        if self.port:
            return listening(self.port)
        return b"worker started" in self.log_file.read_bytes()[self._log_start :]

    @property
    def alive(self):
        return self.process.poll() is None

    @property
    def log(self):
        return self.log_file.read_text()

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self):
        """Drain, and return the exit code."""
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self, wait=True):
        self.kill()
        return self.start(wait)


class Deployment:
    """An API with its workers: embedded without `redis_url`, and on SQLite without `database_url`."""

    def __init__(self, folder, settings, *, redis_url=None, database_url=None, workers=None, env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        stores = {"data_dir": "data", "redis_url": redis_url, "database_url": database_url}
        self.config = write_settings(self.folder / "fairdraw.toml", stores | settings)
        self.env = {"FAIRDRAW_CONFIG": self.config, **(env or {})}
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = Process(["serve", "--port", self.port], self.env, self.folder / "api.log", self.port)
        self.workers = []
        self._first_workers = (1 if redis_url else 0) if workers is None else workers
        self._clients = {}

    def __enter__(self):
        self.api.start(wait=False)
        try:
            for _ in range(self._first_workers):
                self.add_worker(wait=False)
            for process in self.processes:
                process.ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()

    @property
    def processes(self):
        return [self.api, *self.workers]

    @property
    def logs(self):
        return "".join(process.log for process in self.processes)

    def add_worker(self, *args, wait=True):
        worker = Process(["worker", *args], self.env, self.folder / f"worker-{len(self.workers)}.log")
        self.workers.append(worker.start(wait=False))
        return worker.ready() if wait else worker

    def ledger(self):
        """A `Service` on the same ledger, in this process. Use it in a `with`."""
        return Service(load_settings(self.config, {}))

    def token(self, role="admin", repo=None, name=None):
        request = TokenRequest(name=name or role, role=role, repo=repo)
        with self.ledger() as service:
            return create_token(service.db, request, Principal("tests", "admin")).token

    def client(self, role="admin", repo=None):
        if (role, repo) not in self._clients:
            self._clients[role, repo] = Client(self.port, self.token(role, repo))
        return self._clients[role, repo]

    def remote_env(self, role="admin", repo=None):
        """The variables with which `cli` speaks to this service."""
        return {"FAIRDRAW_URL": self.url, "FAIRDRAW_TOKEN": self.client(role, repo).token}
