"""The API, from its routes and their docstrings. floodline_collector.web.api gives the docstrings' form."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from starlette.convertors import IntegerConvertor
from starlette.routing import Route

from floodline_collector.web import healthz, monitoring
from floodline_collector.web.api import routes as api
from floodline_collector.web.exports.incidents import MEDIA_TYPES
from floodline_collector.web.pages import routes as pages
from floodline_common import VERSION

from .markdown import as_code, document, one_line, table

_DESCRIBED = re.compile(r"^- (\w+): (.*)$", re.MULTILINE)
_READ = re.compile(r'(?:parameter\(request, |field\(fields, |query_params\.get\(|fields\.get\()"(\w+)"')
_COUNTED = re.compile(r'count_parameter\(request, "(\w+)"')
# Only the page's own form sends it.
_UNLISTED = {"subject"}
_ERROR = {
    "description": "A 4xx status, 503 while the database is away, or 500.",
    "content": {"application/json": {"schema": {"type": "object", "properties": {"error": {"type": "string"}}}}},
}


@dataclass(frozen=True)
class Operation:
    route: Route
    method: str
    summary: str
    description: str
    # The query's parameters, or the fields of the body, with their meanings.
    inputs: dict[str, str]
    numbers: set[str]


def operations() -> Iterator[Operation]:
    downloads = [route for route in pages.ROUTES if "." in route.path]
    for route in [*api.ROUTES, *downloads, *monitoring.ROUTES, *healthz.ROUTES]:
        handler = inspect.unwrap(route.endpoint)
        if not (text := inspect.getdoc(handler)):
            raise SystemExit(f"{route.path} needs a docstring on its handler")
        summary, _, description = _DESCRIBED.sub("", text).partition("\n\n")
        reached = list(_with_helpers(handler))
        inputs = dict(pair for function in reached for pair in _DESCRIBED.findall(inspect.getdoc(function) or ""))
        source = "".join(map(inspect.getsource, reached))
        if missing := set(_READ.findall(source)) - inputs.keys() - route.param_convertors.keys() - _UNLISTED:
            raise SystemExit(f"{route.path} reads {', '.join(sorted(missing))}, which no docstring describes")
        method = "POST" if "POST" in (route.methods or ()) else "GET"
        numbers = set(_COUNTED.findall(source))
        yield Operation(route, method, one_line(summary), one_line(description), inputs, numbers)


def _with_helpers(function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """It, and the functions that it hands the request to."""
    yield function
    for name in dict.fromkeys(re.findall(r"\b(\w+)\(request[,)]", inspect.getsource(function))):
        if inspect.isfunction(helper := function.__globals__.get(name)):
            yield from _with_helpers(helper)


def page() -> str:
    found = sorted(operations(), key=lambda operation: operation.route.path_format)

    def rows(method: str) -> list[tuple[str, str, str]]:
        return [
            (f"`{one.route.path_format}`", one_line(f"{one.summary} {one.description}"), as_code(one.inputs))
            for one in found
            if one.method == method
        ]

    return document(
        "API routes",
        "[openapi.json](openapi.json) has the same routes, with the meaning of each parameter."
        " [The API](../appendix/api.md) says how to sign in.",
        "## Reading",
        table(["GET", "Does", "Parameters"], rows("GET")),
        "## Acting",
        table(["POST", "Does", "Fields of the JSON body"], rows("POST")),
    )


def openapi() -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations():
        paths.setdefault(operation.route.path_format, {})[operation.method.lower()] = _described(operation)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Floodline", "version": VERSION},
        "servers": [{"url": "http://127.0.0.1:7470"}],
        "security": [{"token": []}],
        "paths": dict(sorted(paths.items())),
        "components": {
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": "`floodline access token NAME` makes one."}
            },
            "responses": {"error": _ERROR},
        },
    }


def _described(operation: Operation) -> dict[str, Any]:
    route = operation.route
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": _schema(isinstance(kind, IntegerConvertor))}
        for name, kind in route.param_convertors.items()
    ]
    described: dict[str, Any] = {"summary": operation.summary, "description": operation.description}
    if operation.method == "GET":
        parameters += [
            {"name": name, "in": "query", "description": meaning, "schema": _schema(name in operation.numbers)}
            for name, meaning in operation.inputs.items()
        ]
    elif operation.inputs:
        body = {name: {"type": "string", "description": meaning} for name, meaning in operation.inputs.items()}
        described["requestBody"] = {"content": {"application/json": {"schema": {"type": "object", "properties": body}}}}
    described["parameters"] = parameters
    described["responses"] = {
        "200": {"description": "Success.", "content": {media_type: {} for media_type in _media_types(route)}},
        "default": {"$ref": "#/components/responses/error"},
    }
    described = {key: value for key, value in described.items() if value}
    return described | {"security": []} if route in healthz.ROUTES else described


def _schema(is_number: bool) -> dict[str, str]:
    return {"type": "integer" if is_number else "string"}


def _media_types(route: Route) -> list[str]:
    if route in monitoring.ROUTES:
        return ["text/plain"]
    if "form" in route.param_convertors:
        return list(MEDIA_TYPES.values())
    return [MEDIA_TYPES.get(route.path.rpartition(".")[2], "application/json")]
