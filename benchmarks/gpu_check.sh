#!/usr/bin/env bash
# Builds, tests, sanitizes and benchmarks the CUDA kernels, in under ten minutes and with no network.
#
#   benchmarks/gpu_check.sh [folder for the logs and figures]
#
# It needs torch, nvcc, ninja, numpy, pytest, hypothesis and rich. Where some are missing, put their
# wheels in build/wheels first. The stages have time limits, and one that fails does not stop the rest.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${1:-${OUT:-build/gpu_check}}
mkdir -p "$out"
export PYTHONPATH="$PWD:$PWD/build/site${PYTHONPATH:+:$PYTHONPATH}" PATH="$PATH:$PWD/build/site/bin"
python=${PYTHON:-python3}
failed=()

stage() { # name, seconds, command
  local name=$1 seconds=$2
  shift 2
  timeout "$seconds" "$@" >"$out/$name.log" 2>&1
  local status=$?
  echo "== $name: exit $status, at $SECONDS s"
  tail -n "${LINES_SHOWN:-6}" "$out/$name.log"
  return $status
}

if compgen -G 'build/wheels/*.whl' >/dev/null; then
  "$python" -m pip install --quiet --no-index --no-deps --upgrade --target build/site build/wheels/*.whl
fi
"$python" -c 'import torch; print(torch.__version__, torch.cuda.get_device_name())' || exit 1
POOLGRAD_CUDA=1 stage build 170 "$python" setup.py build_ext --inplace || exit 1

# The tests use the GPU lightly, so they run side by side; nothing runs beside the benchmark.
pytest=("$python" -m pytest -q -p no:cacheprovider -k "cuda or test_gpu")
declare -A jobs
for part in select select_cases indices resample adaptive_max raw_ops reduce_window autograd gpu; do
  POOLGRAD_EXAMPLES=60 stage "test_$part" 130 "${pytest[@]}" "tests/test_$part.py" &
  jobs[test_$part]=$!
done
if command -v compute-sanitizer >/dev/null; then
  # Without the caching allocator, each tensor has bounds of its own.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 POOLGRAD_EXAMPLES=10 stage compute-sanitizer 130 \
    compute-sanitizer --error-exitcode 1 "${pytest[@]}" -m "core and kernels" &
  jobs[compute-sanitizer]=$!
else
  failed+=("compute-sanitizer (not installed)")
fi
for name in "${!jobs[@]}"; do wait "${jobs[$name]}" || failed+=("$name"); done

bench=("$python" benchmarks/run.py --device cuda --mode backward --dtype float32 bfloat16 --seconds 0.1)
LINES_SHOWN=50 stage max $((530 - SECONDS)) "${bench[@]}" --suite max --json "$out/max.json" || failed+=(max)
LINES_SHOWN=9 stage family $((585 - SECONDS)) "${bench[@]}" --suite family --peers eager floor \
  --json "$out/family.json" || failed+=(family)

echo "Logs and figures are in $out. Failed: ${failed[*]:-nothing}"
[ ${#failed[@]} = 0 ]
