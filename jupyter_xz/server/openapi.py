"""The OpenAPI document. `python -m jupyter_xz.server.openapi` prints it."""

import inspect
import json
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from jupyter_xz import __version__
from jupyter_xz.server.routes import all_routes
from jupyter_xz.server.routing import Download, Route
from jupyter_xz.specs.address import API

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


@dataclass
class Problem:
    """Why a request failed."""

    code: str
    message: str
    field: str | None


def document() -> dict[str, Any]:
    routes = all_routes()
    adapters: dict[tuple[int, str], TypeAdapter[Any]] = {(-1, ""): TypeAdapter(Problem)}
    for index, route in enumerate(routes):
        adapters |= {(index, name): adapter for name, adapter in route.adapters.items()}
        if route.types["return"] not in (Download, type(None)):
            adapters[index, "return"] = TypeAdapter(route.types["return"])
    found, shared = TypeAdapter.json_schemas(
        [(key, "validation", adapter) for key, adapter in adapters.items()],
        ref_template="#/components/schemas/{model}",
    )
    paths: dict[str, dict[str, Any]] = {}
    for index, route in enumerate(routes):
        schemas = {name: schema for ((i, name), _), schema in found.items() if i in (index, -1)}
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    token = {"type": "apiKey", "in": "header", "name": "Authorization", "description": "token ..."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "jupyter-xz", "version": __version__},
        "servers": [{"url": f"/{API}".rstrip("/")}],
        "security": [{"token": []}],
        "paths": dict(sorted(paths.items())),
        "components": {"schemas": shared["$defs"], "securitySchemes": {"token": token}},
    }


def _operation(route: Route, schemas: dict[str, Any]) -> dict[str, Any]:
    def as_json(name: str) -> dict[str, Any]:
        return {"application/json": {"schema": schemas[name]}}

    reply: dict[str, Any] = {"description": "Done"}
    status = 204 if route.types["return"] is type(None) else route.status
    if status != 204:
        reply["content"] = as_json("return") if "return" in schemas else _BYTES
    operation = {
        "operationId": route.function.__name__,
        "summary": inspect.getdoc(route.function) or "",
        "parameters": [
            {
                "name": name,
                "in": "path" if name in route.pattern.groupindex else "query",
                "required": route.parameters[name].default is inspect.Parameter.empty,
                "schema": schemas[name],
            }
            for name in route.adapters
            if name != "body"
        ],
        "responses": {
            str(status): reply,
            "default": {"description": "Refused or failed", "content": as_json("")},
        },
    }
    if "body" in schemas or "upload" in route.parameters:
        operation["requestBody"] = {"content": as_json("body") if "body" in schemas else _BYTES}
    return operation


if __name__ == "__main__":
    print(json.dumps(document(), indent=2))
