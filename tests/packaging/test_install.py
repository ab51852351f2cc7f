"""What one `pip install` switches on, and that an installed copy stands alone."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest

import jupyter_xz

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def assert_data_files(prefix):
    bundle = prefix / "share/jupyter/labextensions/jupyter-xz"
    package = json.loads((bundle / "package.json").read_text())
    assert package["version"] == jupyter_xz.__version__
    assert (bundle / package["jupyterlab"]["_build"]["load"]).is_file()
    config = prefix / "etc/jupyter/jupyter_server_config.d/jupyter-xz.json"
    assert json.loads(config.read_text())["ServerApp"]["jpserver_extensions"]["jupyter_xz"]
    assert (prefix / "etc/ipython/startup/50-jupyter-xz.py").is_file()
    assert (prefix / "bin/jupyter-xz").is_file()


def test_this_environment_has_the_data_files():
    assert_data_files(Path(sys.prefix))


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree's files as a repository of their own, with nothing built."""
    folder = tmp_path_factory.mktemp("clone")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, listed.split("\0")):
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name, follow_symlinks=False)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", "-A", cwd=folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    run("git", *author, "commit", "-qm", "test", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(clone, tmp_path_factory):
    """A source distribution, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, clone)
    return folder


def install(source, prefix):
    """Install `source` and torch in a new environment, so that it has only what it declares."""
    run(sys.executable, "-m", "venv", prefix)
    torch = f"torch=={version('torch').partition('+')[0]}"
    run(prefix / "bin/pip", "install", "--no-compile", source, torch)
    where = "import jupyter_xz; print(jupyter_xz.__file__)"
    assert run(prefix / "bin/python", "-c", where, cwd=prefix).startswith(str(prefix))
    assert_data_files(prefix)
    assert Path(run(prefix / "bin/jupyter-xz", "vsix").strip()).is_file()
    assert list(prefix.glob("lib/*/site-packages/jupyter_xz/locale/zh_CN/*/*.json"))


def assert_runs_the_quickstart(prefix, folder):
    shutil.copytree(ROOT / "examples", folder, ignore=shutil.ignore_patterns("xz-runs"))
    env = {key: value for key, value in os.environ.items() if not key.startswith("XZ_")} | {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "XZ_HOME": str(prefix / "xz"),
        "IPYTHONDIR": str(prefix / "ipython"),
    }
    xz = prefix / "bin/jupyter-xz"
    convert = ("-m", "nbconvert", "--to", "notebook", "--execute", "--stdout", "quickstart.ipynb")
    try:
        notebook = json.loads(run(prefix / "bin/python", *convert, cwd=folder, env=env))
    finally:
        tasks = json.loads(run(xz, "task", "list", "--json", env=env))
        for task in tasks:
            run(xz, "task", "stop", task["name"], env=env)
        run(xz, "shutdown", env=env)
    assert all(cell["execution_count"] for cell in notebook["cells"] if "outputs" in cell)
    assert [(task["state"], task["spec"]["nodes"]) for task in tasks] == [("succeeded", "2")]


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_wheel_runs_the_quickstart(dist, tmp_path):
    (wheel,) = dist.glob("*.whl")
    install(wheel, tmp_path / "env")
    assert_runs_the_quickstart(tmp_path / "env", tmp_path / "examples")


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_git_url_runs_the_quickstart(clone, tmp_path):
    install(f"git+{clone.as_uri()}", tmp_path / "env")
    assert_runs_the_quickstart(tmp_path / "env", tmp_path / "examples")


@pytest.mark.slow
def test_the_source_distribution_holds_the_bundle_and_real_files(dist):
    (archive,) = dist.glob("*.tar.gz")
    with tarfile.open(archive) as tar:
        files = {member.name.partition("/")[2] for member in tar if member.isfile()}
    assert {"jupyter_xz/labextension/package.json", "jupyter_xz/magics/__init__.py"} <= files
    assert not any(name.startswith("node_modules/") for name in files)
