# timm, for the values of its ResNet. It is apart from tests/envs/peers.yml, since it needs torchvision,
# which conda-forge builds only for an older PyTorch.
name: kiln-timm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu=2.13
  - torchvision=0.28
  - timm
