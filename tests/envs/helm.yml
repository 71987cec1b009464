# Helm, for the tests of the chart. ./dev test installs it into .deps/helm.
name: kiln-helm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-helm=4
