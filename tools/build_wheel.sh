#!/usr/bin/env bash
# Builds a manylinux wheel with the CPU and CUDA kernels, for the Python on the PATH.
#
#   tools/build_wheel.sh [folder for the wheel]
#
# It needs nvcc, and `pip install torch ninja "setuptools>=77" auditwheel patchelf`. The wheel's tag
# follows the glibc and libstdc++ that it is built with.
set -euo pipefail
out=$(realpath -m "${1:-$(dirname "$0")/../dist}")
cd "$(dirname "$0")/.."
raw=$(mktemp -d)
trap 'rm -rf "$raw"' EXIT
# Setuptools would pack the modules of earlier builds too.
rm -rf build/lib.*

POOLGRAD_CUDA=1 POOLGRAD_QUICK_BUILD=0 \
  python -m pip wheel --verbose --no-deps --no-build-isolation --wheel-dir "$raw" .
# These come with the user's torch. A second libgomp would have its own threads, and its own count.
auditwheel repair --wheel-dir "$out" \
  --exclude 'libtorch*' --exclude 'libc10*' --exclude 'libgomp*' "$raw"/*.whl
