"""The OpenAPI document, made from the route table."""

from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from runner.api.models import Health, InPath, Nothing, Problem, Readiness
from runner.api.routes import ROUTES, Route
from runner.views.jobs import Job

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_ERRORS = {
    401: "No token, or an unknown or revoked one",
    403: "The token's role or scope does not allow this",
    404: "No such repository, commit, job or case, among those that the token sees",
    409: "Not possible in this state, or across scoring set-ups",
    413: "The body is too large",
    422: "Bad input",
    429: "Too many jobs are queued",
    503: "The database or a remote cannot be reached",
}


def openapi_document() -> Json:
    paths = _probes()
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    replies: list[type[BaseModel]] = [Health, Readiness, Problem, *(route.models[1] for route in ROUTES)]
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(model, "serialization") for model in replies]
    models += [(route.models[0], "validation") for route in ROUTES if _has_body(route)]
    _, schemas = models_json_schema(list(dict.fromkeys(models)), ref_template=_SCHEMAS + "{model}")
    return {
        "openapi": "3.1.0",
        "info": {"title": "fairdraw", "version": version("fairdraw")},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route) -> Json:
    request, reply = route.models
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": route.summary,
        "description": f"Roles: {', '.join(route.roles)}.",
        "parameters": _parameters(InPath, "path") if "{id}" in route.path else [],
        "responses": {"200": _reply("Done", reply), **_errors(*_ERRORS)},
    }
    if route.method == "GET":
        operation["parameters"] += _parameters(request, "query")
    if _has_body(route):
        operation["requestBody"] = {"required": True, "content": _content(request)}
    if route.work == "remote" and reply is Job:
        operation["responses"] |= {"200": _reply("An equal job exists", Job), "202": _reply("Accepted", Job)}
    return operation


def _has_body(route: Route) -> bool:
    return route.method == "POST" and route.models[0] is not Nothing


def _parameters(model: type[BaseModel], place: str) -> list[Json]:
    schema = model.model_json_schema()
    return [
        {
            "name": name,
            "in": place,
            "required": place == "path" or name in schema.get("required", ()),
            "description": field.get("description", ""),
            # A URL cannot say null: an optional parameter is left out.
            "schema": field["anyOf"][0] if {"type": "null"} in field.get("anyOf", ()) else field,
        }
        for name, field in schema["properties"].items()
    ]


def _probes() -> Json:
    def get(summary: str, reply: Json, *errors: int, **more: Any) -> Json:
        return {"get": {"summary": summary, "responses": {"200": reply, **_errors(*errors)}, **more}}

    text = {"description": "Prometheus text", "content": {"text/plain": {"schema": {"type": "string"}}}}
    return {
        "/healthz": get("The process is up", _reply("Up", Health), security=[]),
        "/readyz": get("The database can be read", _reply("Ready", Readiness), 503, security=[]),
        "/metrics": get("Totals for the whole fleet; needs an unscoped viewer or admin", text, 401, 403, 503),
    }


def _errors(*statuses: int) -> Json:
    return {str(status): _reply(_ERRORS[status], Problem) for status in statuses}


def _reply(description: str, model: type[BaseModel]) -> Json:
    return {"description": description, "content": _content(model)}


def _content(model: type[BaseModel]) -> Json:
    return {"application/json": {"schema": {"$ref": _SCHEMAS + model.__name__}}}
