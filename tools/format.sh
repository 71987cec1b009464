#!/usr/bin/env bash
# Rewrites the sources in the project's format. Run it through ./dev format.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
git ls-files -z --cached --others --exclude-standard '*.cc' '*.h' | xargs -0 clang-format -i
git ls-files -z --cached --others --exclude-standard '*.rs' | xargs -0 rustfmt --edition 2024
buf format --write protos
ruff check --quiet --fix-only .
ruff format --quiet .
