# Infinity, the embedding server that Kiln is timed beside. `./dev bench text` installs it into
# .deps/infinity. It fails on a later PyTorch, NumPy, Optimum, transformers or PyArrow.
name: kiln-infinity
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu<2.9
  - numpy<2
  - pip
  - pip:
      - infinity-emb[server,torch,optimum]==0.0.78
      # As in peers.yml. It takes its count of threads from ORT_INTRA_OP_NUM_THREADS.
      - onnxruntime==1.32.0
      - optimum==1.27.0
      - transformers==4.48.3
      - pyarrow<21
