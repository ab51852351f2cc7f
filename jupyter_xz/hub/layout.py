"""The places outside `/work` at which a task sees folders of its own."""

from jupyter_xz.specs.nodes import Bind
from jupyter_xz.specs.runs import HOSTS, HOSTS_PLACES, LED
from jupyter_xz.specs.tasks import LOGS, TaskSpec, log_place
from jupyter_xz.specs.work import WorkSpec


def places(spec: WorkSpec) -> list[tuple[str, str]]:
    """Each, with the field that asks for it."""
    if not isinstance(spec, TaskSpec):
        return []
    found = [(spec.output_path, "output_path"), (log_place(spec), "log_dir")]
    found += [(place, "framework") for place in HOSTS_PLACES if spec.framework in LED]
    return [(place, field) for place, field in found if place]


def binds(spec: WorkSpec, output: str, state: str) -> list[Bind]:
    sources = {
        "output_path": output,
        "log_dir": f"{output}/{LOGS}",
        "framework": f"{state}/{HOSTS}",
    }
    return [Bind(source=sources[field], target=place) for place, field in places(spec)]
