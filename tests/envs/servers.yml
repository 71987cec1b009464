# The inference servers that Kiln is timed beside. `./dev bench serving` installs them into
# .deps/servers, apart from the other peers, since they need an older Python and protobuf.
name: kiln-servers
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The models call oneDNN, which needs a newer one than many systems have.
  - libstdcxx
  - python=3.12
  - pip
  - pip:
      # It holds the real tritonserver, with the Python backend.
      - nvidia-pytriton==0.7.0
      - mlserver==1.7.1
      # MLServer's workers do not start on a later one.
      - uvloop==0.21.0
