#!/bin/sh
# Install Chromium for the browser tests, where this computer allows it.
set -eu

for name in chromium chromium-browser google-chrome; do
    command -v "$name" >/dev/null && exit 0
done

if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get -o DPkg::Lock::Timeout=300 update -qq &&
        apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends \
            chromium fonts-dejavu-core fonts-wqy-microhei >/dev/null &&
        exit 0
fi
echo "Chromium was not installed, so the browser tests will skip. Put chromium or google-chrome on PATH." >&2
