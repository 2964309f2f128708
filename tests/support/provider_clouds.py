"""Azure, Bedrock, Vertex and a company's gateway as their documentation gives them, with tokens that expire.

One loopback server stands for them all, so a cloud's host is the first step of the path.
"""

import base64
import json
import secrets
from urllib.parse import parse_qs

from aiohttp import web

from tests.support.provider import Call, FakeProvider, Status

_PROJECT = "projects/acme/locations/us-east5"
_CLAUDE_ON_VERTEX = f"/us-east5-aiplatform.googleapis.com/v1/{_PROJECT}/publishers/anthropic/models"
_ADDRESSES = (
    "/acme.openai.azure.com/openai/v1/chat/completions",
    "/bedrock-runtime.us-east-1.amazonaws.com/openai/v1/chat/completions",
    "/bedrock-mantle.us-east-1.api.aws/anthropic/v1/messages",
    f"/us-east5-aiplatform.googleapis.com/v1beta1/{_PROJECT}/endpoints/openapi/chat/completions",
    _CLAUDE_ON_VERTEX + "/{model}:{method:rawPredict|streamRawPredict}",
    "/llm.acme.example/v1/chat/completions",
)
_BEDROCK_KEY = "bedrock-api-key-"


class FakeClouds(FakeProvider):
    """Only `token` is taken. Setting another makes the last one expire."""

    token = ""

    @property
    def origin(self):
        return self.url.removesuffix("/v1")

    def expire(self):
        self.token = secrets.token_urlsafe(30)
        return self.token

    def _routes(self):
        logins = [web.get("/entra", self._entra), web.post("/google", self._google)]
        return logins + [web.post(address, self._handle) for address in _ADDRESSES]

    async def _entra(self, request):
        """The managed identity of App Service."""
        assert request.query["resource"] == "https://ai.azure.com"
        return web.json_response({"access_token": self.token, "expires_on": 4_000_000_000})

    async def _google(self, request):
        claims = (await request.post())["assertion"].split(".")[1]
        assert json.loads(base64.urlsafe_b64decode(claims + "=="))["scope"].endswith("/auth/cloud-platform")
        return web.json_response({"access_token": self.token, "expires_in": 3600})

    async def _read(self, request):
        call = await super()._read(request)
        self._bedrock = request.path.startswith("/bedrock")
        if not (model := request.match_info.get("model")):
            return call
        assert call.body.pop("anthropic_version") == "vertex-2023-10-16"
        assert (request.match_info["method"] == "streamRawPredict") == call.body.get("stream", False)
        if model == "count-tokens":
            return Call("count_tokens", call.body, call.headers)
        assert "model" not in call.body
        return Call("messages", call.body | {"model": model}, call.headers)

    def _refuse(self, call, now):
        assert "api-key" not in call.headers and "x-api-key" not in call.headers
        offered = call.headers["authorization"].removeprefix("Bearer ")
        if offered.startswith(_BEDROCK_KEY):  # a signed address, which holds the session's token
            query = parse_qs(base64.b64decode(offered.removeprefix(_BEDROCK_KEY)).decode())
            assert "/us-east-1/bedrock/" in query["X-Amz-Credential"][0]
            (offered,) = query["X-Amz-Security-Token"]
        if offered == self.token:
            return None
        if self._bedrock:
            return Status(403, {"Message": "Bearer Token has expired"})
        return Status(401, {"error": {"message": f"The access token {offered} has expired"}})
