#!/bin/sh
# Build the tests' toolbox, where scripts/tools/containers.sh has made an image for it to run in.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools/containers
[ -d "$tools/base" ] || exit 0

# The tests bring its copy of jupyter-xz up to date themselves, which needs no network.
if ! PATH=$PWD/.venv/bin:$PATH XZ_TOOLBOX=$tools/toolbox jupyter-xz toolbox build --vscode >/dev/null; then
    echo "containers: the toolbox was not built, so no container test can run."
fi
