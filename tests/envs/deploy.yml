# A real Kubernetes API server, for the trials in tests/deploy. `./dev test deploy` installs it into
# .deps/deploy.
name: kiln-deploy
channels:
  - conda-forge
  - nodefaults
dependencies:
  - etcd
  - kubernetes-client=1.34
  - kubernetes-server=1.34
