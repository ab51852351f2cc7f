#!/bin/sh
# Install Helm in .tools/helm, for the tests of the chart.
set -eu
prefix="$(cd "$(dirname "$0")/../.." && pwd)/.tools/helm"

[ -x "$prefix/bin/helm" ] && exit 0
if command -v micromamba >/dev/null; then
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge kubernetes-helm ||
    echo "helm: could not install it."
else
  echo "helm: install micromamba, or put helm on PATH."
fi
