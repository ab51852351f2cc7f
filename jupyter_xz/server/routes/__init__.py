"""The REST API. Each module here has a `router`."""

from importlib import import_module
from pkgutil import iter_modules

from jupyter_xz.server.routing import Route


def all_routes() -> list[Route]:
    """Fixed path segments come before variable ones, so `a/b` is tried before `a/{name}`."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    routes = [route for module in modules for route in module.router.routes]
    return sorted(routes, key=lambda route: ["{" in part for part in route.path.split("/")])
