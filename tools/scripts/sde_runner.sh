#!/usr/bin/env bash
# A cargo runner: runs a program on the Sapphire Rapids of Intel's Software Development Emulator.
set -euo pipefail
sde=${SDE:-sde64}
if ! command -v "$sde" >/dev/null; then
  cat >&2 <<END
$sde was not found. Intel's Software Development Emulator is a free download, under Intel's own
licence, from https://www.intel.com/software/sde. Unpack it, and put its folder on PATH or set
SDE to the path of sde64.
END
  exit 1
fi
exec "$sde" -spr -- "$@"
