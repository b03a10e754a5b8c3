"""Kubernetes on one machine, in a network of its own that has no way out. It needs root.

network        that network, and a namespace in it for each pod
control_plane  the real etcd, API server, controller manager and scheduler
client         requests to the API server, and `kubectl`
kubelet        the stand-in for kubelets, DNS and a storage driver
pod            one pod's life
volumes        the files and variables that a pod is given
container      the stand-in for a container runtime
project        a namespace, and the clusters in it, as a user of the operator sees them
"""
