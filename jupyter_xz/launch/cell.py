"""Runs a notebook cell as a rank's program. `magics/cells.py` writes what this reads."""

import linecache
import os
import pickle
import sys
from pathlib import Path
from typing import IO, Any

import cloudpickle

FORMAT = 1
NAMESPACE = "namespace"  # stands in a pickle for the globals of the notebook's functions
RESULTS = ".xz-results.pickle"


class _Variables(pickle.Unpickler):
    """Gives the notebook's functions the cell's globals, so that they see what it assigns."""

    def __init__(self, file: IO[bytes], namespace: dict[str, Any]) -> None:
        super().__init__(file)
        self._namespace = namespace

    def persistent_load(self, key: str) -> dict[str, Any]:
        return self._namespace


class _Results(cloudpickle.Pickler):  # type: ignore[misc]
    """Refers to the notebook's own classes and functions by number, where it would send copies."""

    def __init__(self, file: IO[bytes], definitions: list[Any]) -> None:
        super().__init__(file)
        self._numbers = {id(definition): number for number, definition in enumerate(definitions)}

    def persistent_id(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    def reducer_override(self, value: object) -> Any:
        # The wrapper belongs to a process group that the notebook is not in.
        if isinstance(value, sys.modules["torch"].nn.parallel.DistributedDataParallel):
            return next, (iter([value.module]),)
        return super().reducer_override(value)


def run(namespace: dict[str, Any]) -> None:
    """Run the cell that is stored beside the script whose globals are `namespace`."""
    import torch  # noqa: F401  # for _Results, in a rank that was not forked

    del namespace["run"]
    script = Path(namespace["__file__"])
    cell = pickle.loads(script.with_suffix(".code").read_bytes())
    if cell["format"] != FORMAT:
        raise RuntimeError("Another version of jupyter-xz stored this cell. Run the cell again.")
    if cell["python"] not in (None, sys.version_info[:2]):
        raise RuntimeError(
            "The notebook's functions and classes run only on its own Python, {}.{}. ".format(
                *cell["python"]
            )
            + "Choose an image with that Python, or define them in the cell."
        )
    for label, lines in cell["sources"].items():
        linecache.cache[label] = (sum(map(len, lines)), None, lines, label)
    paths = [os.path.abspath(path) for path in ("", *cell["paths"])]
    sys.path[:1] = [path for path in dict.fromkeys(paths) if path not in sys.path[1:]]
    with script.with_suffix(".variables").open("rb") as file:
        variables = _Variables(file, namespace)
        for name in cell["names"]:
            namespace[name] = variables.load()
        definitions = variables.load()
    for definition in definitions:
        if isinstance(definition, type):  # `torch.save` looks a class up by its name
            namespace.setdefault(definition.__name__, definition)
    source = "".join(cell["sources"][cell["label"]])
    pid = os.getpid()
    try:
        exec(compile(source, cell["label"], "exec", dont_inherit=True), namespace)
    except SystemExit as exit_request:
        if exit_request.code or os.getpid() != pid:
            raise
    if cell["out"] and os.environ["RANK"] == "0" and namespace["__name__"] == "__main__":
        _save(cell["out"], namespace, definitions)


def _save(names: list[str], namespace: dict[str, Any], definitions: list[Any]) -> None:
    path = Path(os.environ["XZ_OUTPUT_DIR"], RESULTS)
    with path.open("wb") as file:
        results = _Results(file, definitions)
        for name in names:
            if name not in namespace:
                raise NameError(f"--out names {name}, but rank 0 did not set it.")
            try:
                results.dump(namespace[name])
            except Exception as error:
                raise TypeError(f"--out cannot bring back {name}: {error}") from None
