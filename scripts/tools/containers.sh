#!/bin/sh
# Install the container tools. Build the tests' base image in .tools/containers.
set -eu
cd "$(dirname "$0")/../.."
tools=$PWD/.tools/containers

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "containers: skipped. Building the test image needs root on Debian or Ubuntu."
    exit 0
fi

missing=
for program in podman crun runc buildah docker-registry skopeo umoci debootstrap; do
    command -v "$program" >/dev/null || missing="$missing $program"
done
command -v htpasswd >/dev/null || missing="$missing apache2-utils"
if [ -n "$missing" ]; then
    apt-get update -qq
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq \
        --no-install-recommends $missing >/dev/null
fi

# Debian with Python and pip, and on purpose no ipykernel.
if [ ! -d "$tools/base" ]; then
    mkdir -p "$tools"
    work=$(mktemp -d "$tools/building.XXXXXX")
    trap 'rm -rf --one-file-system "$work"' EXIT
    unshare --mount debootstrap --variant=minbase --include=python3,python3-pip \
        bookworm "$work/root" >"$tools/debootstrap.log"
    (cd "$work/root" && rm -rf dev/* var/cache/apt/* var/lib/apt/lists/* usr/share/doc/* \
        usr/share/locale/* usr/share/man/* usr/lib/python3*/EXTERNALLY-MANAGED)
    tar -C "$work/root" -cf "$work/root.tar" .
    umoci init --layout "$work/base"
    umoci new --image "$work/base:latest"
    umoci raw add-layer --image "$work/base:latest" "$work/root.tar"
    umoci config --image "$work/base:latest" --config.cmd /bin/sh \
        --config.env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
    umoci gc --layout "$work/base"
    mv "$work/base" "$tools/base"
fi
