# Other people's clients, which the end-to-end tests point at the server. ./dev test installs them
# into .deps/clients, apart from the toolchain, since they need an older protobuf.
name: kiln-clients
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The libraries that perf_analyzer runs on, so that it does not need a recent Linux.
  - sysroot_linux-64=2.39
  - libstdcxx
  - libzlib
  - openssl
  - python=3.11
  - pip
  - pip:
      - tritonclient[grpc]==2.75.0
      - kserve==0.21.0
      # For the example in docs/from-hugging-face.md. Kiln's Python client needs ml_dtypes.
      - huggingface_hub==2.8.0
      - tokenizers==1.0.1
      - ml_dtypes
