#!/usr/bin/env bash
# Checks the given files, or every file that git knows or would add. Run it through ./dev lint.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
chosen=()
for argument; do
  [[ $argument == -* ]] || chosen+=("$argument")
done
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
  protos() { buf lint protos && buf format --diff --exit-code protos; }
  # A folder at a time, since scripts in two folders may share a name. Tests need no annotations,
  # but tests/typing is a test of the client's.
  types() {
    printf '%s\n' "$@" | sed '\|^tests/typing/|b; \|^tests/|d' | xargs -r -n 1 dirname | sort -u |
      env -u PYTHONPATH xargs -r -n 1 mypy
  }
}

check '\.(cc|h)$' clang-format --dry-run --Werror
check '\.proto$' protos
check '^(dev|\.ci/run|.*\.sh)$' shellcheck --external-sources
check '^\.github/workflows/' actionlint
check '\.py$' ruff check --quiet
check '\.py$' ruff format --quiet --diff
# A part of the Python client is generated.
python client/python/generate.py
check '\.py$' types
check '\.rs$' rustfmt --edition 2024 --check
python tools/slow_lints.py "$@" || failed=1
exit "$failed"
