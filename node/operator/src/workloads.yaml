apiVersion: v1
kind: Namespace
metadata:
  name: leveret-system
  labels:
    # For the host path of the seccomp DaemonSet.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: leveret-operator, namespace: leveret-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: leveret-operator}
rules:
  - apiGroups: [leveret.io]
    resources: [leveretclusters]
    verbs: [get, list, watch]
  # `patch` is for the finalizers.
  - apiGroups: [leveret.io]
    resources: [bindings, exchanges, federations, permissions, policies, queues, shovels, topicpermissions, users, vhosts]
    verbs: [get, list, watch, patch]
  - apiGroups: [leveret.io]
    resources:
      - leveretclusters/status
      - bindings/status
      - exchanges/status
      - federations/status
      - permissions/status
      - policies/status
      - queues/status
      - shovels/status
      - topicpermissions/status
      - users/status
      - vhosts/status
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps, secrets, serviceaccounts, services]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, create, patch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, create, patch]
  # The nodes need this to find each other, and only who has it can grant it.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: leveret-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: leveret-operator}
subjects:
  - {kind: ServiceAccount, name: leveret-operator, namespace: leveret-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: leveret-operator, namespace: leveret-system}
spec:
  # Two at once could each stop a node.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: leveret-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: leveret-operator}
    spec:
      serviceAccountName: leveret-operator
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: OPERATOR_IMAGE
          args: [run]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: leveret-seccomp, namespace: leveret-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: leveret-seccomp}
  template:
    metadata:
      labels: {app.kubernetes.io/name: leveret-seccomp}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      # A broker may be told to tolerate any host.
      tolerations:
        - operator: Exists
      securityContext:
        # Root owns the kubelet's folders.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: seccomp
          image: OPERATOR_IMAGE
          args: [seccomp, /profiles]
          resources:
            requests: {cpu: 1m, memory: 8Mi}
            limits: {memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: profiles, mountPath: /profiles}
      volumes:
        - name: profiles
          hostPath: {path: /var/lib/kubelet/seccomp/leveret, type: DirectoryOrCreate}
