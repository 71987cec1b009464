#!/usr/bin/env bash
# Runs the named fuzzers, or all, for SECONDS each (600) under ASan and UBSan. Use it as
#   ./dev fuzz [NAME...] [SECONDS]
# A fuzzer's corpus, and any input that fails, stay in $KILN_FUZZ_CORPUS (build/fuzz/corpus).
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
readonly all=(msgpack json bincode burnpack safetensors gzip npy manifest http image)
readonly corpus=${KILN_FUZZ_CORPUS:-build/fuzz/corpus}

names=()
seconds=600
for argument in "$@"; do
  if [[ $argument =~ ^[1-9][0-9]*$ ]]; then
    seconds=$argument
  elif [[ " ${all[*]} " == *" $argument "* ]]; then
    names+=("$argument")
  else
    echo "fuzz: $argument is neither a number of seconds nor one of: ${all[*]}" >&2
    exit 2
  fi
done
[[ ${#names[@]} -gt 0 ]] || names=("${all[@]}")

[[ build/fuzz/build.ninja -nt CMakePresets.json ]] || cmake --preset fuzz --log-level=WARNING
cmake --build build/fuzz --target "${names[@]/#/fuzz_}"

# shellcheck source=tests/sanitizers/options.sh
source tests/sanitizers/options.sh
for name in "${names[@]}"; do
  case $name in
    npy) seeds=tests/fuzz/seeds/npy ;;
    http) seeds=tests/fuzz/seeds/http ;;
    image) seeds=tests/data/photos/files ;;
    manifest)
      ./dev build kiln
      python tests/fuzz/manifest_seeds.py build/fuzz/manifest
      seeds=build/fuzz/manifest/seeds
      export KILN_FUZZ_MODEL=build/fuzz/manifest/model
      ;;
    *) seeds=tests/data/burn ;;
  esac
  mkdir -p "$corpus/$name"
  "build/fuzz/bin/fuzz_$name" -max_total_time="$seconds" -max_len=16384 -timeout=10 \
    -rss_limit_mb=1024 -dict=tests/fuzz/words.dict -print_final_stats=1 \
    -artifact_prefix="$corpus/$name-" "$corpus/$name" "$seeds"
done
