# Builds and lints core/text/rust, client/rust and tests/oracles/burn. ./dev installs it into
# .deps/rust, unless PATH has this very version: each release of clippy has new lints.
name: kiln-rust
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rust=1.95
