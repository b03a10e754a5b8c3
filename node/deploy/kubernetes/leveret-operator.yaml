# Written by `leveret-operator manifests`.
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
          image: "leveret-operator:0.1.0"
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
          image: "leveret-operator:0.1.0"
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: leveretclusters.leveret.io
spec:
  group: leveret.io
  names:
    categories:
    - leveret
    kind: LeveretCluster
    plural: leveretclusters
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='AllReplicasReady')].status
      name: AllReplicasReady
      type: string
    - jsonPath: .status.conditions[?(@.type=='ReconcileSuccess')].status
      name: ReconcileSuccess
      type: string
    - jsonPath: .status.conditions[?(@.type=='ReconcileSuccess')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              affinity:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              autoEnableAllFeatureFlags:
                description: Either way, every feature is always enabled.
                type: boolean
              delayStartSeconds:
                description: Has no effect.
                minimum: 0
                type: integer
              image:
                type: string
              imagePullSecrets:
                items:
                  description: Another object in the same namespace.
                  properties:
                    name:
                      type: string
                  type: object
                type: array
              override:
                properties:
                  service:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  statefulSet:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              persistence:
                properties:
                  emptyDir:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  storage:
                    description: Of each node; 10Gi by default. With 0, a node's data goes with its pod.
                    x-kubernetes-int-or-string: true
                  storageClassName:
                    type: string
                type: object
              rabbitmq:
                properties:
                  additionalConfig:
                    description: Lines in the syntax of rabbitmq.conf.
                    type: string
                  additionalPlugins:
                    description: The status names those that are not built in.
                    items:
                      type: string
                    type: array
                  advancedConfig:
                    description: Only its static shovels count.
                    type: string
                  envConfig:
                    description: Has no effect.
                    type: string
                  erlangInetConfig:
                    description: Has no effect.
                    type: string
                type: object
              replicas:
                default: 1
                description: How many nodes; 1 by default. 0 stops them all and keeps their data.
                maximum: 64
                minimum: 0
                type: integer
              resources:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              secretBackend:
                properties:
                  externalSecret:
                    description: A Secret with the default user's `username` and `password`.
                    properties:
                      name:
                        type: string
                    type: object
                  vault:
                    description: Not supported.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              service:
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  ipFamilyPolicy:
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  type:
                    type: string
                type: object
              skipPostDeploySteps:
                description: Leaves the leaders where they are after a roll or a change of size.
                type: boolean
              terminationGracePeriodSeconds:
                minimum: 0
                type: integer
              tls:
                properties:
                  caSecretName:
                    description: A Secret with `ca.crt`, against which clients are verified.
                    type: string
                  disableNonTLSListeners:
                    type: boolean
                  secretName:
                    description: A Secret with `tls.crt` and `tls.key`.
                    type: string
                type: object
              tolerations:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
          status:
            properties:
              binding:
                description: The Secret with which to connect.
                properties:
                  name:
                    type: string
                type: object
              clusterId:
                description: Set once the nodes have founded their cluster.
                type: string
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              defaultUser:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              departing:
                description: The number of the pod whose node is being taken out.
                minimum: 0
                type: integer
              needsRebalance:
                type: boolean
              observedGeneration:
                type: integer
              replicas:
                description: The pods that are ready.
                minimum: 0
                type: integer
              size:
                description: How many nodes have a place in the cluster, whether or not they run.
                minimum: 0
                type: integer
            type: object
        required: []
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: vhosts.leveret.io
spec:
  group: leveret.io
  names:
    categories:
    - leveret
    kind: Vhost
    plural: vhosts
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              defaultQueueType:
                type: string
              deletionPolicy:
                enum:
                - delete
                - retain
                type: string
              limits:
                properties:
                  connections:
                    type: integer
                  queues:
                    type: integer
                type: object
              name:
                type: string
              rabbitmqClusterReference:
                properties:
                  connectionSecret:
                    description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                    properties:
                      name:
                        type: string
                    type: object
                  name:
                    description: Of a LeveretCluster.
                    type: string
                  namespace:
                    description: Of the cluster or the Secret, if it is not this resource's.
                    type: string
                type: object
              tags:
                items:
                  type: string
                type: array
              tracing:
                description: Leveret has no tracing, and refuses `true`.
                type: boolean
            required:
            - name
            - rabbitmqClusterReference
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              credentials:
                description: The Secret with a User's name and password.
                properties:
                  name:
                    type: string
                type: object
              declared:
                description: What the resource has made in the broker.
                properties:
                  cluster:
                    properties:
                      connectionSecret:
                        description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                        properties:
                          name:
                            type: string
                        type: object
                      name:
                        description: Of a LeveretCluster.
                        type: string
                      namespace:
                        description: Of the cluster or the Secret, if it is not this resource's.
                        type: string
                    type: object
                  fixed:
                    description: The fields that can no longer change.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  generation:
                    type: integer
                  removal:
                    properties:
                      binding:
                        description: The path lists bindings, and the one with these fields is meant.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        type: string
                    required:
                    - path
                    type: object
                required:
                - generation
                - cluster
                - fixed
                - removal
                type: object
              observedGeneration:
                type: integer
              username:
                description: Of a User.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: users.leveret.io
spec:
  group: leveret.io
  names:
    categories:
    - leveret
    kind: User
    plural: users
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              importCredentialsSecret:
                description: >-
                  A Secret with `username`, and `password` or `passwordHash`. What it lacks is
                  generated.
                properties:
                  name:
                    type: string
                type: object
              limits:
                properties:
                  channels:
                    type: integer
                  connections:
                    type: integer
                type: object
              rabbitmqClusterReference:
                properties:
                  connectionSecret:
                    description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                    properties:
                      name:
                        type: string
                    type: object
                  name:
                    description: Of a LeveretCluster.
                    type: string
                  namespace:
                    description: Of the cluster or the Secret, if it is not this resource's.
                    type: string
                type: object
              tags:
                items:
                  type: string
                type: array
            required:
            - rabbitmqClusterReference
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              credentials:
                description: The Secret with a User's name and password.
                properties:
                  name:
                    type: string
                type: object
              declared:
                description: What the resource has made in the broker.
                properties:
                  cluster:
                    properties:
                      connectionSecret:
                        description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                        properties:
                          name:
                            type: string
                        type: object
                      name:
                        description: Of a LeveretCluster.
                        type: string
                      namespace:
                        description: Of the cluster or the Secret, if it is not this resource's.
                        type: string
                    type: object
                  fixed:
                    description: The fields that can no longer change.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  generation:
                    type: integer
                  removal:
                    properties:
                      binding:
                        description: The path lists bindings, and the one with these fields is meant.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        type: string
                    required:
                    - path
                    type: object
                required:
                - generation
                - cluster
                - fixed
                - removal
                type: object
              observedGeneration:
                type: integer
              username:
                description: Of a User.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: permissions.leveret.io
spec:
  group: leveret.io
  names:
    categories:
    - leveret
    kind: Permission
    plural: permissions
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              permissions:
                description: One that is left out allows nothing.
                properties:
                  configure:
                    type: string
                  read:
                    type: string
                  write:
                    type: string
                type: object
              rabbitmqClusterReference:
                properties:
                  connectionSecret:
                    description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                    properties:
                      name:
                        type: string
                    type: object
                  name:
                    description: Of a LeveretCluster.
                    type: string
                  namespace:
                    description: Of the cluster or the Secret, if it is not this resource's.
                    type: string
                type: object
              user:
                type: string
              userReference:
                description: Another object in the same namespace.
                properties:
                  name:
                    type: string
                type: object
              vhost:
                type: string
            required:
            - vhost
            - permissions
            - rabbitmqClusterReference
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              credentials:
                description: The Secret with a User's name and password.
                properties:
                  name:
                    type: string
                type: object
              declared:
                description: What the resource has made in the broker.
                properties:
                  cluster:
                    properties:
                      connectionSecret:
                        description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                        properties:
                          name:
                            type: string
                        type: object
                      name:
                        description: Of a LeveretCluster.
                        type: string
                      namespace:
                        description: Of the cluster or the Secret, if it is not this resource's.
                        type: string
                    type: object
                  fixed:
                    description: The fields that can no longer change.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  generation:
                    type: integer
                  removal:
                    properties:
                      binding:
                        description: The path lists bindings, and the one with these fields is meant.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        type: string
                    required:
                    - path
                    type: object
                required:
                - generation
                - cluster
                - fixed
                - removal
                type: object
              observedGeneration:
                type: integer
              username:
                description: Of a User.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topicpermissions.leveret.io
spec:
  group: leveret.io
  names:
    categories:
    - leveret
    kind: TopicPermission
    plural: topicpermissions
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              permissions:
                properties:
                  exchange:
                    type: string
                  read:
                    type: string
                  write:
                    type: string
                required:
                - exchange
                type: object
              rabbitmqClusterReference:
                properties:
                  connectionSecret:
                    description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                    properties:
                      name:
                        type: string
                    type: object
                  name:
                    description: Of a LeveretCluster.
                    type: string
                  namespace:
                    description: Of the cluster or the Secret, if it is not this resource's.
                    type: string
                type: object
              user:
                type: string
              userReference:
                description: Another object in the same namespace.
                properties:
                  name:
                    type: string
                type: object
              vhost:
                type: string
            required:
            - vhost
            - permissions
            - rabbitmqClusterReference
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              credentials:
                description: The Secret with a User's name and password.
                properties:
                  name:
                    type: string
                type: object
              declared:
                description: What the resource has made in the broker.
                properties:
                  cluster:
                    properties:
                      connectionSecret:
                        description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                        properties:
                          name:
                            type: string
                        type: object
                      name:
                        description: Of a LeveretCluster.
                        type: string
                      namespace:
                        description: Of the cluster or the Secret, if it is not this resource's.
                        type: string
                    type: object
                  fixed:
                    description: The fields that can no longer change.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  generation:
                    type: integer
                  removal:
                    properties:
                      binding:
                        description: The path lists bindings, and the one with these fields is meant.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        type: string
                    required:
                    - path
                    type: object
                required:
                - generation
                - cluster
                - fixed
                - removal
                type: object
              observedGeneration:
                type: integer
              username:
                description: Of a User.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: exchanges.leveret.io
spec:
  group: leveret.io
  names:
    categories:
    - leveret
    kind: Exchange
    plural: exchanges
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              arguments:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              autoDelete:
                type: boolean
              durable:
                type: boolean
              name:
                type: string
              rabbitmqClusterReference:
                properties:
                  connectionSecret:
                    description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                    properties:
                      name:
                        type: string
                    type: object
                  name:
                    description: Of a LeveretCluster.
                    type: string
                  namespace:
                    description: Of the cluster or the Secret, if it is not this resource's.
                    type: string
                type: object
              type:
                type: string
              vhost:
                type: string
            required:
            - name
            - rabbitmqClusterReference
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              credentials:
                description: The Secret with a User's name and password.
                properties:
                  name:
                    type: string
                type: object
              declared:
                description: What the resource has made in the broker.
                properties:
                  cluster:
                    properties:
                      connectionSecret:
                        description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                        properties:
                          name:
                            type: string
                        type: object
                      name:
                        description: Of a LeveretCluster.
                        type: string
                      namespace:
                        description: Of the cluster or the Secret, if it is not this resource's.
                        type: string
                    type: object
                  fixed:
                    description: The fields that can no longer change.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  generation:
                    type: integer
                  removal:
                    properties:
                      binding:
                        description: The path lists bindings, and the one with these fields is meant.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        type: string
                    required:
                    - path
                    type: object
                required:
                - generation
                - cluster
                - fixed
                - removal
                type: object
              observedGeneration:
                type: integer
              username:
                description: Of a User.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.leveret.io
spec:
  group: leveret.io
  names:
    categories:
    - leveret
    kind: Queue
    plural: queues
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              arguments:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              autoDelete:
                type: boolean
              deleteIfEmpty:
                type: boolean
              deleteIfUnused:
                type: boolean
              deletionPolicy:
                enum:
                - delete
                - retain
                type: string
              durable:
                type: boolean
              name:
                type: string
              rabbitmqClusterReference:
                properties:
                  connectionSecret:
                    description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                    properties:
                      name:
                        type: string
                    type: object
                  name:
                    description: Of a LeveretCluster.
                    type: string
                  namespace:
                    description: Of the cluster or the Secret, if it is not this resource's.
                    type: string
                type: object
              type:
                description: The vhost's default if it is left out.
                type: string
              vhost:
                type: string
            required:
            - name
            - rabbitmqClusterReference
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              credentials:
                description: The Secret with a User's name and password.
                properties:
                  name:
                    type: string
                type: object
              declared:
                description: What the resource has made in the broker.
                properties:
                  cluster:
                    properties:
                      connectionSecret:
                        description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                        properties:
                          name:
                            type: string
                        type: object
                      name:
                        description: Of a LeveretCluster.
                        type: string
                      namespace:
                        description: Of the cluster or the Secret, if it is not this resource's.
                        type: string
                    type: object
                  fixed:
                    description: The fields that can no longer change.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  generation:
                    type: integer
                  removal:
                    properties:
                      binding:
                        description: The path lists bindings, and the one with these fields is meant.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        type: string
                    required:
                    - path
                    type: object
                required:
                - generation
                - cluster
                - fixed
                - removal
                type: object
              observedGeneration:
                type: integer
              username:
                description: Of a User.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bindings.leveret.io
spec:
  group: leveret.io
  names:
    categories:
    - leveret
    kind: Binding
    plural: bindings
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              arguments:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              destination:
                type: string
              destinationType:
                enum:
                - exchange
                - queue
                type: string
              rabbitmqClusterReference:
                properties:
                  connectionSecret:
                    description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                    properties:
                      name:
                        type: string
                    type: object
                  name:
                    description: Of a LeveretCluster.
                    type: string
                  namespace:
                    description: Of the cluster or the Secret, if it is not this resource's.
                    type: string
                type: object
              routingKey:
                type: string
              source:
                type: string
              vhost:
                type: string
            required:
            - source
            - destination
            - destinationType
            - rabbitmqClusterReference
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              credentials:
                description: The Secret with a User's name and password.
                properties:
                  name:
                    type: string
                type: object
              declared:
                description: What the resource has made in the broker.
                properties:
                  cluster:
                    properties:
                      connectionSecret:
                        description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                        properties:
                          name:
                            type: string
                        type: object
                      name:
                        description: Of a LeveretCluster.
                        type: string
                      namespace:
                        description: Of the cluster or the Secret, if it is not this resource's.
                        type: string
                    type: object
                  fixed:
                    description: The fields that can no longer change.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  generation:
                    type: integer
                  removal:
                    properties:
                      binding:
                        description: The path lists bindings, and the one with these fields is meant.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        type: string
                    required:
                    - path
                    type: object
                required:
                - generation
                - cluster
                - fixed
                - removal
                type: object
              observedGeneration:
                type: integer
              username:
                description: Of a User.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: policies.leveret.io
spec:
  group: leveret.io
  names:
    categories:
    - leveret
    kind: Policy
    plural: policies
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              applyTo:
                type: string
              definition:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              name:
                type: string
              pattern:
                type: string
              priority:
                type: integer
              rabbitmqClusterReference:
                properties:
                  connectionSecret:
                    description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                    properties:
                      name:
                        type: string
                    type: object
                  name:
                    description: Of a LeveretCluster.
                    type: string
                  namespace:
                    description: Of the cluster or the Secret, if it is not this resource's.
                    type: string
                type: object
              vhost:
                type: string
            required:
            - name
            - pattern
            - definition
            - rabbitmqClusterReference
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              credentials:
                description: The Secret with a User's name and password.
                properties:
                  name:
                    type: string
                type: object
              declared:
                description: What the resource has made in the broker.
                properties:
                  cluster:
                    properties:
                      connectionSecret:
                        description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                        properties:
                          name:
                            type: string
                        type: object
                      name:
                        description: Of a LeveretCluster.
                        type: string
                      namespace:
                        description: Of the cluster or the Secret, if it is not this resource's.
                        type: string
                    type: object
                  fixed:
                    description: The fields that can no longer change.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  generation:
                    type: integer
                  removal:
                    properties:
                      binding:
                        description: The path lists bindings, and the one with these fields is meant.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        type: string
                    required:
                    - path
                    type: object
                required:
                - generation
                - cluster
                - fixed
                - removal
                type: object
              observedGeneration:
                type: integer
              username:
                description: Of a User.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shovels.leveret.io
spec:
  group: leveret.io
  names:
    categories:
    - leveret
    kind: Shovel
    plural: shovels
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              ackMode:
                type: string
              addForwardHeaders:
                type: boolean
              deleteAfter:
                type: string
              deletionPolicy:
                enum:
                - delete
                - retain
                type: string
              destAddForwardHeaders:
                type: boolean
              destAddTimestampHeader:
                type: boolean
              destAddress:
                type: string
              destApplicationProperties:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              destExchange:
                type: string
              destExchangeKey:
                type: string
              destMessageAnnotations:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              destProperties:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              destProtocol:
                type: string
              destPublishProperties:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              destQueue:
                type: string
              destQueueArgs:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              name:
                type: string
              prefetchCount:
                type: integer
              rabbitmqClusterReference:
                properties:
                  connectionSecret:
                    description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                    properties:
                      name:
                        type: string
                    type: object
                  name:
                    description: Of a LeveretCluster.
                    type: string
                  namespace:
                    description: Of the cluster or the Secret, if it is not this resource's.
                    type: string
                type: object
              reconnectDelay:
                type: integer
              srcAddress:
                type: string
              srcConsumerArgs:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              srcDeleteAfter:
                type: string
              srcExchange:
                type: string
              srcExchangeKey:
                type: string
              srcPrefetchCount:
                type: integer
              srcProtocol:
                type: string
              srcQueue:
                type: string
              srcQueueArgs:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              uriSecret:
                description: >-
                  A Secret with `srcUri` and `destUri` for a shovel, or `uri` for an upstream.
                  Commas separate several.
                properties:
                  name:
                    type: string
                type: object
              vhost:
                type: string
            required:
            - name
            - uriSecret
            - rabbitmqClusterReference
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              credentials:
                description: The Secret with a User's name and password.
                properties:
                  name:
                    type: string
                type: object
              declared:
                description: What the resource has made in the broker.
                properties:
                  cluster:
                    properties:
                      connectionSecret:
                        description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                        properties:
                          name:
                            type: string
                        type: object
                      name:
                        description: Of a LeveretCluster.
                        type: string
                      namespace:
                        description: Of the cluster or the Secret, if it is not this resource's.
                        type: string
                    type: object
                  fixed:
                    description: The fields that can no longer change.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  generation:
                    type: integer
                  removal:
                    properties:
                      binding:
                        description: The path lists bindings, and the one with these fields is meant.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        type: string
                    required:
                    - path
                    type: object
                required:
                - generation
                - cluster
                - fixed
                - removal
                type: object
              observedGeneration:
                type: integer
              username:
                description: Of a User.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: federations.leveret.io
spec:
  group: leveret.io
  names:
    categories:
    - leveret
    kind: Federation
    plural: federations
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              ackMode:
                type: string
              deletionPolicy:
                enum:
                - delete
                - retain
                type: string
              exchange:
                type: string
              expires:
                type: integer
              maxHops:
                type: integer
              messageTTL:
                type: integer
              name:
                type: string
              prefetch-count:
                type: integer
              queue:
                type: string
              queueType:
                type: string
              rabbitmqClusterReference:
                properties:
                  connectionSecret:
                    description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                    properties:
                      name:
                        type: string
                    type: object
                  name:
                    description: Of a LeveretCluster.
                    type: string
                  namespace:
                    description: Of the cluster or the Secret, if it is not this resource's.
                    type: string
                type: object
              reconnectDelay:
                type: integer
              resourceCleanupMode:
                type: string
              trustUserId:
                type: boolean
              uriSecret:
                description: >-
                  A Secret with `srcUri` and `destUri` for a shovel, or `uri` for an upstream.
                  Commas separate several.
                properties:
                  name:
                    type: string
                type: object
              vhost:
                type: string
            required:
            - name
            - uriSecret
            - rabbitmqClusterReference
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              credentials:
                description: The Secret with a User's name and password.
                properties:
                  name:
                    type: string
                type: object
              declared:
                description: What the resource has made in the broker.
                properties:
                  cluster:
                    properties:
                      connectionSecret:
                        description: "In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API."
                        properties:
                          name:
                            type: string
                        type: object
                      name:
                        description: Of a LeveretCluster.
                        type: string
                      namespace:
                        description: Of the cluster or the Secret, if it is not this resource's.
                        type: string
                    type: object
                  fixed:
                    description: The fields that can no longer change.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  generation:
                    type: integer
                  removal:
                    properties:
                      binding:
                        description: The path lists bindings, and the one with these fields is meant.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        type: string
                    required:
                    - path
                    type: object
                required:
                - generation
                - cluster
                - fixed
                - removal
                type: object
              observedGeneration:
                type: integer
              username:
                description: Of a User.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
