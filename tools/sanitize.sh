#!/usr/bin/env bash
# Runs tests in build/$1, which is sanitize or thread, and fails on any sanitizer's report. The other
# arguments are CTest's. Run it through ./dev sanitize.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "${BASH_SOURCE[0]}")/.."
readonly preset=$1 reports=$PWD/build/$1/reports
shift

# Calls, streams, cancellation, transfers and reloads.
readonly end_to_end=(
  tests/e2e/api/test_{bad_input,calls,open_inference}.py
  tests/e2e/cli/test_cli_admin.py
  tests/e2e/http/test_{bad_bodies,connections,limits,tensors}.py
  tests/e2e/serving/test_{access,batching,lifetime,overload,repository,starvation,transfer}.py
  tests/e2e/text/test_{tasks,text_batches}.py
  # When kiln exits after a call over TLS, LSan now and then finds memory of OpenSSL's. To suppress
  # that would also hide the server's leaks of certificates.
  --deselect=tests/e2e/cli/test_cli_admin.py::test_{tls,mutual_tls}_
)

# shellcheck source=tests/sanitizers/options.sh
source tests/sanitizers/options.sh
# A report goes to a file, since a test may expect its program to fail, or may kill it.
for name in {ASAN,UBSAN,TSAN}_OPTIONS; do
  export "$name=${!name}:log_path=\"$reports/report\""
done

forget_reports() { rm -rf "$reports" && mkdir "$reports"; }

# Prints the reports, and fails if there is one.
check_reports() {
  local files=("$reports"/*)
  [[ ${#files[@]} -eq 0 ]] || { tail -v -n +1 "${files[@]}" && false; }
}

# Fails unless the canary's fault $1 leads to a report that has the text $2.
expect_report() {
  local text
  forget_reports
  "build/$preset/tests/bin/sanitizer_canary" "$1" >/dev/null || true
  if text=$(check_reports) || [[ $text != *"$2"* ]]; then
    echo "sanitize: the canary's fault $1 was not reported as \"$2\"" >&2
    exit 1
  fi
}

run_ctest() {
  ctest --test-dir "build/$preset" --parallel "$CMAKE_BUILD_PARALLEL_LEVEL" --timeout 600 \
    --output-on-failure --no-tests=error "$@"
}

failed=0
if [[ $preset == thread ]]; then
  expect_report two-mutexes "data race"
  expect_report reader-lock "data race"
  forget_reports
  # TSan cannot see how the prebuilt OpenMP runtime orders its threads, so a kernel runs on one.
  OMP_THREAD_LIMIT=1 KMP_WARNINGS=0 run_ctest --label-regex '^(engine|repository)_test$' "$@" || failed=1
else
  expect_report use-after-free heap-use-after-free
  expect_report overflow "signed integer overflow"
  expect_report leak "detected memory leaks"
  forget_reports
  # On a CPU without AVX-512, the tests that are held to AVX2 would only repeat the others.
  repeats=()
  grep -qw avx512f /proc/cpuinfo || repeats=(--exclude-regex '\.(Avx2|Bf16)$')
  run_ctest "${repeats[@]}" "$@" || failed=1
  if [[ $# -eq 0 ]]; then
    KILN_TEST_PRESET=$preset pytest -q -n auto "${end_to_end[@]}" || failed=1
  fi
fi
check_reports || failed=1
exit "$failed"
