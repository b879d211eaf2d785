#!/usr/bin/env bash
# Runs the GPU tests in the test-* programs beside this script, and any example-* programs.
set -uo pipefail

usage() {
    cat <<'END'
usage: run.sh [--sanitize[=TOOL]] [--skip=TEXT]... [--TEST-OPTION[=VALUE]]... [FILTER]...

  --sanitize[=TOOL]  run under compute-sanitizer (default: memcheck), without the `heavy` tests
  --skip=TEXT        leave out the tests whose names contain TEXT
  FILTER             run only the tests whose names contain one of these
Other options, such as --nocapture or --test-threads=1, go to each test program.

  GPU_TEST_TIMEOUT   seconds that one test program may take (default: 300)
  PYTHON             the interpreter with PyTorch, CuPy and JAX, for the DLPack check (default: python3)
  SANITIZER_FLAGS    more options for compute-sanitizer
  TENSOR_OPS_CACHE   the tests' cache folder (default: an empty one)
END
}

fail() {
    echo "error: $1" >&2
    exit 1
}

here=$(dirname "$(realpath "$0")")
find "$here" -maxdepth 1 -name '*.xz' -exec xz --decompress --force {} + ||
    fail 'cannot unpack the programs'
readonly sanitizer_found_errors=86
tool='' selection=() options=()
for argument; do
    case $argument in
    -h | --help) usage && exit ;;
    --) ;;
    --sanitize) tool=memcheck ;;
    --sanitize=*) tool=${argument#*=} ;;
    --skip) fail 'write --skip=TEXT' ;;
    --skip=* | [!-]*) selection+=("$argument") ;;
    *) options+=("$argument") ;;
    esac
done

nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader ||
    fail 'the GPU tests need an NVIDIA GPU and its driver, and nvidia-smi found none'

launcher=(timeout --foreground --kill-after=10 "${GPU_TEST_TIMEOUT:-300}")
if [[ -x $here/tensor-ops ]]; then
    export TENSOR_OPS_BIN=$here/tensor-ops
    # Only for the record of library versions: the tests decide the outcome.
    "${launcher[@]}" "$TENSOR_OPS_BIN" doctor
fi
if [[ -n $tool ]]; then
    sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) ||
        fail 'compute-sanitizer, part of the CUDA toolkit, is neither on PATH nor in CUDA_HOME'
    read -ra flags <<<"${SANITIZER_FLAGS:-}"
    # Tests provoke API errors, such as running out of memory, on purpose. Some use the GPU
    # only from a child process.
    launcher+=("$sanitizer" --tool "$tool" --error-exitcode "$sanitizer_found_errors"
        --report-api-errors no --target-processes all --require-cuda-init no
        --launch-timeout 60 "${flags[@]}")
    selection+=(--skip=heavy)
fi

scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
log=$scratch/log
# With a stored winner, a test of tuning would tune nothing.
export TENSOR_OPS_CACHE=${TENSOR_OPS_CACHE:-$scratch/cache}
selected=0 passed=0 problems=()
shopt -s nullglob

# Runs a command as one test, unless there are filters and its name contains none of them.
run_whole() {
    local name=$1 filter filters=0 matches=0
    shift
    for filter in "${selection[@]}"; do
        case $filter in
        --skip=*) [[ $name != *"${filter#*=}"* ]] || return 0 ;;
        *) filters=1 && [[ $name == *"$filter"* ]] && matches=1 ;;
        esac
    done
    ((matches == filters)) || return 0
    echo "== $name"
    selected=$((selected + 1))
    if "${launcher[@]}" "$@"; then
        passed=$((passed + 1))
    else
        problems+=("$name: exit status $?")
    fi
}

# Those that take a device are given one that cannot fall back to the CPU.
for program in "$here"/example-*; do
    run_whole "${program##*/}" "$program" cuda
done
if [[ -f $here/dlpack.so ]]; then
    for peer in torch cupy jax; do
        run_whole "dlpack-$peer" "${PYTHON:-python3}" "$here/check_dlpack.py" "$here/dlpack.so" "$peer" cuda
    done
fi

for program in "$here"/test-*; do
    name=${program##*/}
    if ! "$program" --list --format=terse --ignored "${selection[@]}" >"$log"; then
        problems+=("$name: cannot list its tests")
        continue
    fi
    mapfile -t tests < <(sed -n 's/^\(.*gpu.*\): test$/\1/p' "$log")
    ((${#tests[@]})) || continue

    echo "== $name"
    "${launcher[@]}" "$program" --ignored --exact "${options[@]}" "${tests[@]}" 2>&1 | tee "$log"
    status=${PIPESTATUS[0]}
    count=$(sed -n 's/^test result: [A-Za-z]*\. \([0-9]*\) passed.*/\1/p' "$log" | tail -n 1)
    selected=$((selected + ${#tests[@]}))
    passed=$((passed + ${count:-0}))
    case $status in
    0) ((${count:-0} == ${#tests[@]})) || problems+=("$name: not every selected test ran") ;;
    124) problems+=("$name: timed out") ;;
    "$sanitizer_found_errors") problems+=("$name: $tool found errors") ;;
    *) problems+=("$name: exit status $status") ;;
    esac
    mapfile -t -O "${#problems[@]}" problems < <(sed -n "s/^test \(.*\) \.\.\. FAILED$/$name: \1/p" "$log")
done

((selected)) || problems+=('no GPU test was selected')
for problem in "${problems[@]}"; do
    echo "FAILED $problem"
done
echo "total: $passed of $selected GPU tests passed${tool:+ under $tool} in $SECONDS s"
((${#problems[@]} == 0))
