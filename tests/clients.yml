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
