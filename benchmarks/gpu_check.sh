#!/usr/bin/env bash
# Builds, tests, sanitizes and benchmarks the CUDA kernels, in under ten minutes and with no network.
#
#   benchmarks/gpu_check.sh [--rehearse] [folder for the logs and figures]
#
# It needs torch, nvcc, ninja, numpy, pytest, pytest-xdist, hypothesis and rich, and is planned for
# 16 cores. What tells most comes first. A stage that fails or runs out of time keeps what it has,
# and does not stop the rest.
#
# --rehearse takes the same stages through the CPU and the existing build, with the least work.
set -uo pipefail
root=$(realpath "$(dirname "$0")/..")
python=${PYTHON:-python3}
device=cuda
if [ "${1:-}" = --rehearse ]; then device=cpu && shift; fi
out=$(realpath -m "${1:-$root/build/gpu_check/results}")
mkdir -p "$out"
rm -f "$out"/{build,check,tests,sanitizer,benchmarks}.log \
  "$out"/{eager,launches,compiled,jobs,compiled-jobs,models}.json
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failed=$scratch/failed
touch "$failed"
export PYTHONUNBUFFERED=1 TORCHINDUCTOR_CACHE_DIR=$scratch/inductor

package=$root/build/gpu_check/lib
build=(build --parallel 3 --build-base build/gpu_check --build-lib "$package")
workloads=(--suite max family) dtypes=(float32 bfloat16) layouts=(first last)
tests=(-n 10) large=() timing=8 tools=(memcheck racecheck synccheck)
sanitizer=(compute-sanitizer --error-exitcode 1)
# A job whose peer is not installed fails alone; the check below times every family without peers.
jobs=(--suite jobs) models=(resnet18 vgg16 segformer)
# There is time to compile torch's code for some of the jobs. `run.py --suite jobs` does all.
compiled_jobs=(--suite jobs --shortlist)
cuda=1 deadline=565
if [ $device = cpu ]; then
  package=$root build+=(--help) cuda=0 timing=0
  jobs=(relu-odd --layout first) compiled_jobs=(relu-odd) models=(--help)
  workloads=(mnist) dtypes=(float32) layouts=(first)
  tests=(-n 0 --collect-only) large=(--collect-only) tools=(memcheck)
  # Takes the sanitizer's place, and drops its --tool.
  sanitizer=(bash -c 'exec "${@:2}"' sanitizer)
  export TORCH_COMPILE_DISABLE=${TORCH_COMPILE_DISABLE:-1}
fi

stage() { # name, log, seconds, lines to show, command
  local name=$1 log=$out/$2.log seconds=$3 lines=$4 own=$scratch/$1.log status=124
  shift 4
  touch "$own"
  ((seconds > deadline - SECONDS)) && seconds=$((deadline - SECONDS))
  if ((seconds > 0)); then
    # After an interrupt, pytest still lists its failures.
    timeout --signal INT --kill-after 8 "$seconds" "$@" >"$own" 2>&1
    status=$?
  fi
  ((status == 0)) || echo "$name" >>"$failed"
  ((status == 0 || lines > 6)) || lines=6
  local heading="== $name: exit $status, at $SECONDS s"
  { echo "$heading" && cat "$own"; } >>"$log"
  { echo "$heading" && grep '[^ ]' "$own" | tail -n "$lines"; } | cut -c 1-160
  return $status
}

cd "$root" || exit
# Optimised CPU kernels would take most of the build's time.
POOLGRAD_CUDA=$cuda POOLGRAD_QUICK_BUILD=1 stage build build 300 0 \
  "$python" setup.py "${build[@]}" || exit 1
cd "$package" || exit
export PYTHONPATH="$package${PYTHONPATH:+:$PYTHONPATH}"
smoke=("$python" "$root/benchmarks/smoke.py" "$device")
stage smoke check 45 8 "${smoke[@]}"

# Otherwise one faulty kernel would have all that follows compare torch with torch.
export POOLGRAD_SELF_TEST=0
bench=("$python" "$root/benchmarks/run.py" "${workloads[@]}" --device "$device" --mode backward)
bench+=(--seconds 0 --dtype "${dtypes[@]}" --layout "${layouts[@]}")
stage eager benchmarks 100 7 "${bench[@]}" --peers eager floor --json "$out/eager.json"
stage launches benchmarks 60 0 "${bench[@]}" --peers eager --launches --json "$out/launches.json"
job=("$python" "$root/benchmarks/run.py" --device "$device" --seconds 0)
stage jobs benchmarks 80 0 "${job[@]}" "${jobs[@]}" --peers eager --json "$out/jobs.json"
stage models benchmarks 45 0 "$python" "$root/benchmarks/models.py" "${models[@]}" \
  --device "$device" --layout last --no-compile --seconds 0.5 --json "$out/models.json"
POOLGRAD_SELF_TEST=1 stage check check 60 1 "$python" -m poolgrad --check "$timing"

# Nothing is timed here, so these share the GPU.
export OMP_NUM_THREADS=1 TORCHINDUCTOR_COMPILE_THREADS=1
pytest=("$python" -m pytest -q --tb=short -p no:cacheprovider)
pytest+=(--continue-on-collection-errors -k "[$device or -$device or test_gpu")
POOLGRAD_EXAMPLES=40 stage tests tests 160 12 "${pytest[@]}" "${tests[@]}" "$root/tests" &
stage "large tensors" tests 160 1 "${pytest[@]}" "${large[@]}" -m slow \
  "$root/tests/families/pools/test_long_runs.py" &
for tool in "${tools[@]}"; do
  # Without the caching allocator, each tensor has bounds of its own.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 stage "$tool" sanitizer 160 1 \
    "${sanitizer[@]}" --tool="$tool" "${smoke[@]}" &
done
# These fill the compiler's cache for the last stages.
for dtype in "${dtypes[@]}"; do
  for layout in "${layouts[@]}"; do
    stage "compile $dtype $layout" benchmarks 160 0 \
      "${bench[@]}" --peers compiled --dtype "$dtype" --layout "$layout" &
  done
done
stage "compile jobs" benchmarks 160 0 "${job[@]}" "${compiled_jobs[@]}" --peers compiled &
wait
find "$scratch" -name '*.best_config' -delete # Tunings made on a busy GPU would be unfair to torch.

stage "compiled jobs" benchmarks 70 0 "${job[@]}" "${compiled_jobs[@]}" --peers eager compiled \
  --json "$out/compiled-jobs.json"
stage compiled benchmarks "$deadline" 7 "${bench[@]}" --peers compiled --json "$out/compiled.json"
deadline=$((SECONDS + 12))
stage targets benchmarks 12 0 "$python" "$root/benchmarks/targets.py" "$out"/*.json
sed -n '/^== targets/,$p' "$out/benchmarks.log" | tail -n +2

echo "Logs and figures are in $out. Failed: $(paste -sd, "$failed" | grep . || echo nothing)"
[ ! -s "$failed" ]
