"""What machines and tasks both ask for."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from jupyter_xz.specs.base import Spec
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.names import check_variable

HOST_IMAGE = "host"
Access = Literal["private", "read", "write"]
Kind = Literal["machine", "task"]
_LONGEST_VALUE = 100_000  # Linux refuses to start a program with a variable over 128 KiB
_LARGEST_TEMPLATE = 100_000


@dataclass(kw_only=True)
class WorkSpec(Spec):
    """The hub fills in `queue`, `flavor` and `image`, and pins each reference to a version."""

    queue: str | None = None
    flavor: str | None = None
    image: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)  # names; the values are stored apart
    datasets: list[str] = field(default_factory=list)  # NAME[:VERSION][:ro|:rw][@PATH]
    models: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)
    storages: list[str] = field(default_factory=list)
    access: Access = "private"
    pod_template: dict[str, Any] = field(default_factory=dict)  # merged into each of its pods

    def __post_init__(self) -> None:
        check_pod_template(self.pod_template)
        check_environment(self.env, "env")
        for name in self.secrets:
            check_variable(name, "secrets")


def check_pod_template(template: dict[str, Any]) -> None:
    parts = ("metadata", "spec")
    if not all(key in parts and isinstance(part, dict) for key, part in template.items()):
        raise BadInput(
            "A pod template has only the sections `metadata` and `spec`.", field="pod_template"
        )
    if len(json.dumps(template)) > _LARGEST_TEMPLATE:
        raise BadInput(
            f"A pod template is at most {_LARGEST_TEMPLATE:,} bytes.", field="pod_template"
        )


def check_environment(variables: dict[str, str], field: str) -> None:
    for name, value in variables.items():
        check_variable(name, field)
        if "\0" in value or len(value.encode()) > _LONGEST_VALUE:
            raise BadInput(
                f"The value of {name} must be at most {_LONGEST_VALUE:,} bytes, with no NUL.",
                field=field,
            )
