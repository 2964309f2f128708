import pytest

from runner.api.routes import ROUTES
from tests.support.service import Client

# Written out, and not read from the route table, so that a slip there shows here.
ROLES = {
    "POST /v1/jobs": "ci admin",
    "GET /v1/jobs": "ci viewer admin",
    "GET /v1/jobs/{id}": "ci viewer admin",
    "POST /v1/jobs/{id}/cancel": "ci admin",
    "GET /v1/jobs/{id}/diff": "ci viewer admin",
    "GET /v1/jobs/{id}/case": "ci viewer admin",
    "GET /v1/jobs/{id}/groups": "ci viewer admin",
    "GET /v1/jobs/{id}/edits": "ci viewer admin",
    "POST /v1/jobs/{id}/override": "admin",
    "POST /v1/check": "ci viewer admin",
    "POST /v1/suite-files": "ci viewer admin",
    "POST /v1/trials": "ci admin",
    "POST /v1/calibrations": "ci admin",
    "GET /v1/suites": "viewer admin",
    "GET /v1/suite": "viewer admin",
    "GET /v1/spend": "viewer admin",
    "GET /v1/quarantine": "viewer admin",
    "GET /v1/what-if": "viewer admin",
    "GET /v1/flip-rate": "viewer admin",
    "GET /v1/export": "viewer admin",
    "GET /v1/reference": "viewer admin",
    "POST /v1/reference": "admin",
    "POST /v1/epochs": "admin",
    "GET /v1/audit": "viewer admin",
    "POST /v1/tokens": "admin",
    "GET /v1/tokens": "admin",
    "POST /v1/tokens/{id}/revoke": "admin",
    "GET /metrics": "viewer admin",
}


def send(client, call):
    return client.request(*call.format(id="nothing").split())


def test_each_call_takes_its_roles_and_no_others(service):
    calls = [*(f"{route.method} {route.path}" for route in ROUTES), "GET /metrics"]
    roles = ("ci", "viewer", "admin")
    let_in = {
        call: " ".join(role for role in roles if send(service.client(role), call).status not in (401, 403))
        for call in calls
    }
    assert let_in == ROLES


@pytest.mark.parametrize("token", [None, "fd_unknown", "\xff\xfe"])
def test_no_call_answers_without_a_good_token(service, token):
    for call in ROLES:
        reply = send(Client(service.port, token), call)
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), call


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/openapi.json"])
def test_probes_are_open(service, path):
    assert Client(service.port).get(path).status == 200


def test_another_repositorys_job_looks_like_no_job(service, red, foreign):
    client = service.client("admin", "app")

    def replies(job):
        rescore = {"repo": "app", "sha": "main", "kind": "rescore", "outputs_of": job}
        return [
            (reply.status, reply.text.replace(job, "ID"))
            for reply in (
                client.get(f"/v1/jobs/{job}", wait=1),
                client.get(f"/v1/jobs/{job}/diff"),
                client.get(f"/v1/jobs/{job}/groups"),
                client.get(f"/v1/jobs/{job}/edits"),
                client.get(f"/v1/jobs/{job}/case", case="q1"),
                client.get(f"/v1/jobs/{red['id']}/diff", against=job),
                client.get("/v1/jobs", before=job),
                client.post(f"/v1/jobs/{job}/cancel"),
                client.post(f"/v1/jobs/{job}/override", {"reason": "Mine"}),
                client.post("/v1/jobs", rescore),
                client.post("/v1/check", rescore),
            )
        ]

    assert replies(foreign["id"]) == replies("0123456789abcdef")
    assert {status for status, _ in replies(foreign["id"])} == {404}
    assert client.get(f"/v1/jobs/{red['id']}").status == 200


def test_another_repository_looks_like_no_repository(service, foreign):
    client = service.client("admin", "app")

    def replies(repo):
        at = {"repo": repo, "sha": "main"}
        lists = ("jobs", "suites", "suite", "export", "reference", "audit")
        return [
            (reply.status, reply.text.replace(repo, "NAME"))
            for reply in (
                *(client.get(f"/v1/{name}", repo=repo) for name in lists),
                client.get("/v1/quarantine", **at),
                client.get("/v1/what-if", repo=repo, threshold=0.8, drop=0.1),
                client.get("/v1/flip-rate", repo=repo, workflow="ci.yml"),
                client.post("/v1/jobs", at),
                client.post("/v1/check", at),
                client.post("/v1/calibrations", {**at, "rows": [{"output": "a", "label": True}]}),
                client.post("/v1/reference", {**at, "reason": "Mine"}),
                client.post("/v1/epochs", {"repo": repo, "reason": "Mine"}),
                client.post("/v1/tokens", {"name": "x", "role": "admin", "repo": repo}),
            )
        ]

    assert replies("other") == replies("absent")
    assert {status for status, _ in replies("other")} == {404}


def test_lists_hold_only_the_tokens_repository(service, red, foreign):
    service.client("ci", "other")
    for name, key in {"jobs": "jobs", "suites": "suites", "audit": "decisions", "tokens": "tokens"}.items():
        scoped, all_of_them = (
            service.client("admin", repo).get(f"/v1/{name}").json for repo in ("app", None)
        )
        assert {each["repo"] for each in scoped[key]} == {"app"}
        assert "other" in {each["repo"] for each in all_of_them[key]}
    assert service.client("admin", "app").get("/metrics").status == 403


def test_a_scoped_admin_cannot_reach_past_its_repository_through_tokens(service):
    client = service.client("admin", "app")
    service.token("viewer", name="everywhere")
    assert client.post("/v1/tokens", {"name": "wider", "role": "admin"}).status == 403
    assert client.post("/v1/tokens/everywhere/revoke").status == 404
    assert client.post("/v1/tokens", {"name": "within", "role": "ci", "repo": "app"}).status == 200


def test_a_token_is_shown_once_works_until_revoked_and_is_audited(service):
    admin = service.client()
    made = admin.post("/v1/tokens", {"name": "deploy/eu #1", "role": "viewer"}).json
    holder = Client(service.port, made["token"])
    assert holder.get("/v1/jobs").status == 200

    assert admin.post("/v1/tokens/deploy%2Feu%20%231/revoke").json["revoked_at"]
    assert holder.get("/v1/jobs").status == 401

    audit = admin.get("/v1/audit")
    mine = [(d["kind"], d["by"]) for d in audit.json["decisions"] if d["detail"].get("id") == made["id"]]
    assert mine == [("token_revoked", "admin"), ("token_created", "admin")]
    ledger = b"".join(file.read_bytes() for file in (service.folder / "data").glob("ledger.db*"))
    assert made["id"].encode() in ledger
    assert (
        made["token"]
        not in ledger.decode("latin-1") + service.logs + audit.text + admin.get("/v1/tokens").text
    )


def test_tokens_that_share_a_name_are_revoked_by_id(service):
    admin = service.client()
    old, new = (admin.post("/v1/tokens", {"name": "rotating", "role": "ci"}).json for _ in range(2))
    assert admin.post("/v1/tokens/rotating/revoke").status == 409
    assert admin.post(f"/v1/tokens/{old['id']}/revoke").status == 200
    assert [Client(service.port, each["token"]).get("/v1/jobs").status for each in (old, new)] == [401, 200]


def test_decisions_carry_the_tokens_name(service):
    ada = Client(service.port, service.token("admin", "busy", name="ada"))
    job = ada.finish({"repo": "busy", "sha": "bad"})
    assert (
        ada.post(f"/v1/jobs/{job['id']}/override", {"reason": "Known"}).json["result"]["override"]["by"]
        == "ada"
    )
    assert ada.post("/v1/reference", {"repo": "busy", "sha": "main", "reason": "Launch"}).json["by"] == "ada"
    assert ada.post("/v1/epochs", {"repo": "busy", "reason": "Outage"}).json["by"] == "ada"
    newest = [(d["kind"], d["by"], d["reason"]) for d in ada.get("/v1/audit", limit=3).json["decisions"]]
    assert newest == [
        ("epoch", "ada", "Outage"),
        ("reference", "ada", "Launch"),
        ("override", "ada", "Known"),
    ]
