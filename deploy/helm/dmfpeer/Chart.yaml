apiVersion: v2
name: dmfpeer
description: The round-trip time between any two nodes of a cluster, and incidents that say where it went wrong
type: application
version: 0.1.0
appVersion: 0.1.0
# A Service's internalTrafficPolicy is stable from this version on.
kubeVersion: ">=1.26.0-0"
