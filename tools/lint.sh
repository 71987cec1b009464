#!/usr/bin/env bash
# Checks the given files, or every file that git knows or would add. Run it through ./dev lint.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
chosen=("$@")
failed=0

# Runs the command $2... on the chosen files whose paths match the regular expression $1.
check() {
  local files
  mapfile -t files < <(git ls-files --cached --others --exclude-standard -- "${chosen[@]}" | grep -E "$1")
  [[ ${#files[@]} -gt 0 ]] || return 0
  echo "lint: $2 (${#files[@]} files)"
  "${@:2}" "${files[@]}" || failed=1
}

# shellcheck disable=SC2329  # Called through check.
{
  # A source is checked in the unit that it is compiled in (see kiln_unite).
  unit() { grep -rlF --include='unity_*.cxx' "\"$1\"" build/release || echo "$1"; }
  # Clang cannot read GCC's precompiled headers, and they would hide a missing #include.
  tidy() {
    mkdir -p build/tidy
    sed -E 's/ (-fpch-preprocess|-include [^"]*cmake_pch\.hxx(\\")?)//g' \
      build/release/compile_commands.json >build/tidy/compile_commands.json
    for file; do unit "$file"; done | sort -u |
      xargs -d '\n' -n 1 -P "$CMAKE_BUILD_PARALLEL_LEVEL" clang-tidy -p build/tidy --quiet
  }
  # Each version of Burn takes minutes to check, and CI has time for one: 0.21, which compiles all
  # the shared files. Another is checked when its files are chosen, and by ./dev oracles.
  package() {
    if [[ ${#chosen[@]} -gt 0 && -f ${1%/*}/Cargo.toml ]]; then echo "${1%/*}"; else echo tests/oracles/burn/v0_21; fi
  }
  clippy() {
    for file; do package "$file"; done | sort -u |
      xargs -I {} cargo clippy --quiet --manifest-path {}/Cargo.toml -- --deny warnings
  }
  protos() { buf lint protos && buf format --diff --exit-code protos; }
  # Test modules and fixtures carry no annotations.
  types() { printf '%s\n' "$@" | sed '\|^tests/e2e/|d; \|^tests/deploy/|d' | xargs -r -n 1 dirname | sort -u | xargs -r -n 1 mypy; }
}

check '\.(cc|h)$' clang-format --dry-run --Werror
check '\.proto$' protos
check '^(dev|\.ci/run|.*\.sh)$' shellcheck
check '\.py$' ruff check --quiet
check '\.py$' ruff format --quiet --diff
# A part of the Python client is generated.
python client/python/generate.py
check '\.py$' types
check '\.rs$' rustfmt --edition 2024 --check
check '(\.rs|/Cargo\.toml)$' clippy
check '\.cc$' tidy
exit "$failed"
