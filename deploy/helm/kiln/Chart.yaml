apiVersion: v2
name: kiln
description: A CPU inference server for saved weights and text models, behind gRPC and HTTP
type: application
version: 0.1.0
appVersion: 0.1.0
# gRPC probes are stable from 1.27.
kubeVersion: ">=1.27.0-0"
