"""Typed functions as REST routes: their annotations validate requests and describe the API."""

import inspect
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

from jupyter_xz.hub.sharing import Thing
from jupyter_xz.server.rules import Rule
from jupyter_xz.specs.base import Spec
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.names import nearest

F = TypeVar("F", bound=Callable[..., object])
GIVEN = ("hub", "caller", "upload")  # arguments that do not come from the path, query or body


@dataclass
class Upload:
    """A request's body, in a temporary file that is removed after the reply."""

    path: Path


@dataclass
class Download:
    chunks: Iterator[bytes]
    media_type: str = "application/octet-stream"
    filename: str | None = None


@dataclass
class Caller:
    through: Thing | None  # the machine or task that asks, if one does
    root: Path  # the root folder of the Jupyter server that was asked

    @property
    def machine(self) -> str | None:
        return self.through.name if self.through and self.through.kind == "machine" else None


@dataclass
class Route:
    method: str
    path: str
    rule: Rule
    status: int
    audited: bool
    function: Callable[..., object]

    @property
    def kind(self) -> str:
        """What it is about: a machine, for `/machines/{name}`."""
        return self.path.split("/")[1].removesuffix("s")

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", self.path.strip("/")))

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def adapters(self) -> dict[str, TypeAdapter[Any]]:
        return {
            name: TypeAdapter(self.types[name]) for name in self.parameters if name not in GIVEN
        }

    def argument(self, name: str, value: object) -> Any:
        try:
            return self.adapters[name].validate_python(value)
        except ValidationError as error:
            raise bad_input(error, name) from None

    def arguments(
        self, path: dict[str, str], query: dict[str, list[str]], body: bytes
    ) -> dict[str, Any]:
        given: dict[str, Any] = dict(path)
        for name, values in query.items():
            if name in self.adapters and name != "body" and name not in path:
                given[name] = values if get_origin(self.types[name]) is list else values[-1]
            elif name and not name.isdigit():  # JupyterLab appends the time, to defeat caches
                raise BadInput(f"This request takes no parameter {name!r}.", field=name)
        arguments = {}
        for name, adapter in self.adapters.items():
            required = self.parameters[name].default is inspect.Parameter.empty
            try:
                if name == "body" and (body or required):
                    arguments[name] = adapter.validate_json(body or b"{}")
                elif name in given:
                    arguments[name] = self.argument(name, given[name])
                elif required:
                    raise BadInput(f"The parameter {name!r} is missing.", field=name)
            except ValidationError as error:
                raise bad_input(error) from None
        return arguments


def bad_input(error: ValidationError, field: str | None = None) -> BadInput:
    """Name the first offending field, and never its value, which may be a secret."""
    first = error.errors(include_input=False)[0]
    field = field or ".".join(map(str, first["loc"])) or None
    if first["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        hint = nearest(str(first["loc"][-1]), _keys(error.title, first["loc"][:-1]))
        return BadInput(f"There is no setting {json.dumps(field)}. {hint}", field=field)
    return BadInput(f"{field or 'The request'}: {first['msg']}.", field=field)


def _keys(title: str, path: tuple[int | str, ...]) -> list[str]:
    """The fields of the spec called `title`, or of the one at `path` in it."""
    kinds: list[Any] = [Spec]
    for kind in kinds:
        kinds += kind.__subclasses__()
    spec = next(kind for kind in kinds if kind.__name__ in re.findall(r"\w+", title))
    for name in path:
        hint = get_type_hints(spec)[name] if isinstance(name, str) else spec
        spec = (get_args(hint) or [hint])[0]
    return [field.name for field in fields(spec)]


class Router:
    """No route can be added without a rule. One that changes something is audited."""

    def __init__(self) -> None:
        self.routes: list[Route] = []

    def get(self, path: str, rule: Rule, *, audited: bool = False) -> Callable[[F], F]:
        return self._add("GET", path, rule, 200, audited)

    def post(
        self, path: str, rule: Rule, *, status: int = 200, audited: bool = True
    ) -> Callable[[F], F]:
        return self._add("POST", path, rule, status, audited)

    def put(self, path: str, rule: Rule) -> Callable[[F], F]:
        return self._add("PUT", path, rule, 200, True)

    def patch(self, path: str, rule: Rule) -> Callable[[F], F]:
        return self._add("PATCH", path, rule, 200, True)

    def delete(self, path: str, rule: Rule) -> Callable[[F], F]:
        return self._add("DELETE", path, rule, 200, True)

    def _add(
        self, method: str, path: str, rule: Rule, status: int, audited: bool
    ) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.routes.append(Route(method, path, rule, status, audited, function))
            return function

        return register
