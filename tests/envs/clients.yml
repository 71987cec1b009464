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
      - tritonclient[grpc,http]==2.75.0
      - kserve==0.21.0
      - openai==3.76.1
      - langchain-openai==1.8.11
      - openapi-spec-validator==0.9.0
      # For cohere, which ./dev installs, since it does not allow this version of tokenizers.
      - fastavro
      # For InferenceClient, and the example in docs/from-hugging-face.md.
      - huggingface_hub==2.8.0
      - tokenizers==1.0.1
      # For Kiln's Python client.
      - ml_dtypes
      - pillow==13.0.0
