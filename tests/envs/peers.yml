# The frameworks that Kiln is checked against and timed beside. ./dev installs them into .deps/peers
# for `bench` and `oracles`; the tests need none of them.
name: kiln-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pytorch-cpu=2.14.1
  - pip
  - pip:
      # Google's own wheel: other builds of TensorFlow round one step differently.
      - tensorflow==2.22.0
      - onnx
      - onnxruntime==1.32.0
      # Its versions resize some pictures differently.
      - pillow==13.0.0
      - safetensors
      - openvino==2026.5.1
      - scikit-learn==1.10.0
      - sentence-transformers==6.3.0
      - sentencepiece==0.2.3
      - transformers==5.27.1
