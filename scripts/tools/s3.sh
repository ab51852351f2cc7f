#!/bin/sh
# Install the S3 servers that the tests start, and the peers of the storage benchmark.
set -eu
prefix="$(cd "$(dirname "$0")/../.." && pwd)/.tools/s3"

missing=""
for program in minio weed s5cmd rclone; do
  [ -x "$prefix/bin/$program" ] || missing="$missing $program"
done
if [ -n "$missing" ]; then
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge \
      minio-server seaweedfs s5cmd rclone || echo "s3: could not install$missing."
  else
    echo "s3: install micromamba, or put these on PATH:$missing."
  fi
fi

# rclone mounts through fusermount3.
if ! command -v fusermount3 >/dev/null; then
  if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    { apt-get update -qq && apt-get install -y -qq fuse3; } >/dev/null ||
      echo "s3: could not install fuse3."
  else
    echo "s3: install fuse3 to test lazy mounts."
  fi
fi
