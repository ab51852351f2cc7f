#!/bin/sh
# Install the programs of the test cluster in .tools/cluster.
set -eu
cd "$(dirname "$0")/../.."

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null || ! command -v micromamba >/dev/null; then
    echo "cluster: skipped. The test cluster needs root on Debian 12, and micromamba."
    exit 0
fi
TESTCLUSTER_TOOLS=$PWD/.tools/cluster tests/cluster/testcluster install >/dev/null
