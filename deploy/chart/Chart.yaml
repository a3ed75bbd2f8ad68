apiVersion: v2
name: muster-agent
description: Joins this cluster to a hub through muster, and keeps its credentials current
type: application
version: 0.1.0
home: https://github.com/muster-k8s/muster
