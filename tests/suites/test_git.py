import base64
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from runner.errors import BadInput, NotFound, Unavailable
from runner.git.repository import Repository
from tests.support.repos import ScratchRepo
from tests.support.service import environment


@pytest.fixture
def origin(tmp_path):
    repo = ScratchRepo(tmp_path / "origin")
    repo.commit({"a.txt": "one"}, "First\n\nBody")
    return repo


@pytest.fixture
def mirror(origin, tmp_path):
    return Repository.mirror(str(origin.path), tmp_path / "mirror", "main")


def clone(origin, *options):
    folder = origin.path.with_name("clone")
    origin.git("clone", "--quiet", *options, origin.path.as_uri(), str(folder))
    return ScratchRepo(folder)


def test_a_local_repository(origin, tmp_path, monkeypatch):
    assert Repository.local(tmp_path) is None
    (origin.path / "sub").mkdir()
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "as-a-hook-sets-it"))
    local = Repository.local(origin.path / "sub")
    sha = local.resolve("HEAD")
    assert (local.root, local.current_branch(), local.describe(sha)[0]) == (origin.path, "main", "First")
    assert (local.trusted_name, local.trusted_tip(), local.resolve(sha[:8])) == ("main", sha, sha)


def test_the_remotes_default_branch_is_trusted_before_a_local_main(origin):
    origin.branch("develop")
    tip = origin.commit()
    copy = clone(origin)
    copy.branch("main")
    copy.commit()
    local = Repository.local(copy.path)
    assert (local.trusted_name, local.trusted_tip()) == ("develop", tip)


def test_baselines(origin):
    local = Repository.local(origin.path)
    first, fork, tip = local.resolve("HEAD"), origin.commit(message="Fork"), origin.commit(message="Tip")
    origin.branch("feature", fork)
    feature = origin.commit(message="Feature")
    assert [local.first_parent(sha) for sha in (first, fork, feature)] == [None, first, fork]
    assert (local.merge_base(feature, tip), local.ancestors(tip, 5)) == (fork, [fork, first])
    assert [local.is_trusted(sha, tip) for sha in (fork, tip, feature)] == [True, True, False]

    assert local.latest_release(feature, tip, "v*") is None
    origin.git("tag", "v9", first)
    origin.git("tag", "--annotate", "--message=Release", "v10", tip)
    origin.git("tag", "v11", feature)
    later = origin.commit(message="Later")
    assert [local.latest_release(sha, tip, "v*") for sha in (later, tip, fork)] == [tip, first, first]


def test_a_shallow_clone_says_how_to_fetch_more(origin):
    origin.branch("feature")
    feature = origin.commit(message="Feature")
    origin.switch("main")
    tip = origin.commit(message="Tip")
    copy = clone(origin, "--depth=1", "--branch=feature")
    local = Repository.local(copy.path)
    with pytest.raises(BadInput, match="lacks the trusted branch"):
        local.trusted_tip()
    copy.git("fetch", "--depth=1", "origin", "main:refs/remotes/origin/main")
    for question, *arguments in [
        (local.merge_base, feature, tip),
        (local.first_parent, tip),
        (local.latest_release, tip, tip, "v*"),
    ]:
        with pytest.raises(BadInput, match="git fetch --unshallow"):
            question(*arguments)


def test_a_mirror_fetches_pull_requests_and_keeps_what_was_force_pushed_away(origin, mirror):
    first, gone = origin.git("rev-parse", "HEAD"), origin.commit({"a.txt": "two"})
    origin.git("update-ref", "refs/pull/7/head", gone)
    origin.git("update-ref", "refs/heads/main", first)
    origin.git("tag", "main", gone)
    mirror.refresh()
    assert (mirror.resolve("pull/7/head"), mirror.trusted_tip()) == (gone, first)
    origin.git("update-ref", "-d", "refs/pull/7/head")
    origin.git("tag", "--delete", "main")
    mirror.refresh()
    with pytest.raises(NotFound):
        mirror.resolve("pull/7/head")
    assert mirror.tree(mirror.resolve(gone)).read("a.txt") == b"two"


def test_a_mirror_asks_for_an_unknown_full_sha(origin, mirror):
    mirror.refresh()
    unlisted = origin.git("commit-tree", "-m", "On no ref", "HEAD^{tree}")
    assert mirror.resolve(unlisted) == unlisted
    with pytest.raises(NotFound, match="pushed"):
        mirror.resolve("0123456789" * 4)


def test_a_misspelt_trusted_branch_is_an_error(origin, tmp_path):
    mirror = Repository.mirror(str(origin.path), tmp_path / "mirror", "mian")
    mirror.refresh()
    with pytest.raises(BadInput, match="no branch 'mian'"):
        mirror.trusted_tip()


def test_concurrent_callers_share_a_fetch_but_never_an_earlier_one(origin, mirror, tmp_path, monkeypatch):
    # The hook holds the first fetch open, after it has read the remote's refs.
    os.mkfifo(gate := tmp_path / "gate")
    (mirror.root / "hooks").mkdir()
    hook = mirror.root / "hooks" / "reference-transaction"
    hook.write_text(f'#!/bin/sh\nrm "$0"\ncat {gate}\n')
    hook.chmod(0o755)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))

    def tip_after_refresh():
        own = Repository.mirror(str(origin.path), mirror.root, "main")
        own.refresh()
        return own.trusted_tip()

    with ThreadPoolExecutor(9) as pool:
        pool.submit(mirror.refresh)
        with gate.open("w"):
            pushed = origin.commit()
            waiting = [pool.submit(tip_after_refresh) for _ in range(8)]
            threading.Event().wait(0.2)
        assert {future.result() for future in waiting} == {pushed}
    assert 2 <= (tmp_path / "trace").read_text().count("built-in: git fetch") < 9


REFRESH = """
import sys
from pathlib import Path
from runner.git.repository import Repository

print("started", flush=True)
mirror = Repository.mirror(sys.argv[1], Path(sys.argv[2]), "main")
mirror.refresh()
print(mirror.trusted_tip())
"""


def refresh_in_a_process(origin, folder):
    command = [sys.executable, "-c", REFRESH, origin.path, folder]
    process = subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "started\n"
    return process


@contextmanager
def held_fetch(origin, mirror, tmp_path):
    """A process, and the id of its git, which waits with the refs locked until the block ends."""
    os.mkfifo(gate := tmp_path / "gate")
    (mirror.root / "hooks").mkdir()
    hook = mirror.root / "hooks" / "reference-transaction"
    hook.write_text(f'#!/bin/sh\nrm "$0"\necho $PPID > {tmp_path}/git\ncat {gate}\n')
    hook.chmod(0o755)
    process = refresh_in_a_process(origin, mirror.root)
    with gate.open("w"):
        yield process, int((tmp_path / "git").read_text())


def test_a_mirror_recovers_from_a_killed_fetch(origin, mirror, tmp_path):
    with held_fetch(origin, mirror, tmp_path) as (process, git), process:
        process.kill()
        os.killpg(git, signal.SIGKILL)
    assert list(mirror.root.glob("refs/**/*.lock"))
    pushed = origin.commit()
    mirror.refresh()
    assert mirror.trusted_tip() == pushed


def test_a_process_waits_for_anothers_fetch_and_then_sees_the_later_push(origin, mirror, tmp_path):
    with held_fetch(origin, mirror, tmp_path) as (first, _):
        pushed = origin.commit()
        second = refresh_in_a_process(origin, mirror.root)
        with pytest.raises(subprocess.TimeoutExpired):
            second.wait(0.3)
    first.communicate()
    assert (second.communicate()[0].strip(), first.returncode) == (pushed, 0)


@contextmanager
def git_host(origin, login=None, redirect=None):
    """Serves the repository over HTTP. Gives the host, and the logins that were sent to it."""
    origin.git("update-server-info")
    logins = set()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            given = base64.b64decode(self.headers.get("Authorization", "")[6:]).decode()
            logins.add(given)
            if given == login:
                return super().do_GET()
            self.send_response(302 if redirect else 401)
            self.send_header("Location", f"http://{redirect}{self.path}")
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=origin.path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}", logins
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("typed", "sent"),
    [("ada:s3cret%40%27$x", "ada:s3cret@'$x"), ("s3cret", "s3cret:"), (":s3cret", "git:s3cret")],
)
def test_a_login_reaches_its_host_and_no_command_line_or_file(origin, tmp_path, monkeypatch, typed, sent):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "commands"))
    with git_host(origin, sent) as (host, _):
        mirror = Repository.mirror(f"http://{typed}@{host}/.git", tmp_path / "mirror", "main")
        mirror.refresh()
    assert mirror.trusted_tip() == origin.git("rev-parse", "HEAD")
    assert "git-remote-http" in (tmp_path / "commands").read_text()
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_private_remote_asks_for_a_login_or_uses_gits_own_helper(origin, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    with git_host(origin, "ada:s3cret") as (host, _):
        mirror = Repository.mirror(f"http://{host}/.git", tmp_path / "mirror", "main")
        with pytest.raises(Unavailable, match="https://USER:TOKEN@"):
            mirror.refresh()
        (tmp_path / "logins").write_text(f"http://ada:s3cret@{host}\n")
        origin.git(
            "config", "-f", f"{tmp_path}/gitconfig", "credential.helper", f"store --file={tmp_path}/logins"
        )
        mirror.refresh()
    assert mirror.trusted_tip() == origin.git("rev-parse", "HEAD")


def test_a_login_follows_no_redirect_and_is_not_in_the_error(origin, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    with git_host(origin) as (other, logins), git_host(origin, redirect=other) as (host, _):
        url = f"http://s3cret-user:s3cret-word@{host}/.git?key=s3cret-key"
        with pytest.raises(Unavailable, match="cannot be fetched") as caught:
            Repository.mirror(url, tmp_path / "mirror", "main").refresh()
    assert logins == {""}
    assert "s3cret" not in str(caught.value)


def test_a_mirror_of_a_sha256_repository(tmp_path):
    origin = ScratchRepo(tmp_path / "outer")
    origin.git("init", "--quiet", "--object-format=sha256", "--initial-branch=main", "../origin")
    sha = ScratchRepo(tmp_path / "origin").commit({"a.txt": "one"})
    mirror = Repository.mirror(str(tmp_path / "origin"), tmp_path / "mirror", "main")
    mirror.refresh()
    assert (len(sha), mirror.trusted_tip(), mirror.tree(sha).read("a.txt")) == (64, sha, b"one")


@pytest.mark.parametrize(
    "rev", ["--output=x", "-h", "", "main:a.txt", ":/First", "a b", "a\0", "main\n", "^main"]
)
def test_a_revision_is_never_an_option_or_a_search(mirror, rev):
    for use in (mirror.resolve, mirror.tree):
        with pytest.raises(BadInput):
            use(rev)


def test_unknown_revisions(origin):
    for rev in ("nope", "main..main", "HEAD^{tree}", "HEAD@{9}", "@{upstream}", "HEAD~5"):
        with pytest.raises(NotFound):
            Repository.local(origin.path).resolve(rev)
