#!/bin/sh
# Install Open MPI and Prometheus for the tests of tasks, where this computer allows it.
set -eu

missing=
command -v mpirun >/dev/null || missing="openmpi-bin"
command -v prometheus >/dev/null || missing="$missing prometheus"
[ -n "$missing" ] || exit 0

# Where systemd runs, Debian would start a Prometheus of its own.
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null && [ ! -d /run/systemd/system ]; then
    apt-get -o DPkg::Lock::Timeout=300 update -qq
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq \
        --no-install-recommends $missing >/dev/null
else
    echo "tasks: the tests that need these will skip: $missing."
fi
