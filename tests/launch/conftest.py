import pytest

from jupyter_xz.specs.runs import Program
from tests.support.launch import Launched, write_script


@pytest.fixture
def launch(tmp_path):
    """Start `body` as a script, or run `shell` with that script at hand as train.py."""
    started = []

    def start(body="", *, args=(), shell=None, program=None, **options):
        script = write_script(tmp_path, body) if body else None
        program = program or (Program(kind="shell", target=shell) if shell else script)
        program.args = list(args)
        started.append(Launched(tmp_path, program, **options))
        return started[-1]

    yield start
    for launched in started:
        launched.run.kill()
        launched.end()
