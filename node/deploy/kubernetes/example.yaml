# Three nodes, and a user who may publish orders to a quorum queue.
apiVersion: leveret.io/v1beta1
kind: LeveretCluster
metadata: {name: shop}
spec:
  replicas: 3
  image: leveret:0.1.0
  persistence: {storage: 20Gi}
  rabbitmq:
    additionalConfig: |
      shards = 2
      default_queue_type = quorum
---
apiVersion: leveret.io/v1beta1
kind: Vhost
metadata: {name: sales}
spec:
  name: sales
  rabbitmqClusterReference: {name: shop}
---
# Its name and password are generated, into the Secret checkout-user-credentials.
apiVersion: leveret.io/v1beta1
kind: User
metadata: {name: checkout}
spec:
  rabbitmqClusterReference: {name: shop}
---
apiVersion: leveret.io/v1beta1
kind: Permission
metadata: {name: checkout}
spec:
  vhost: sales
  userReference: {name: checkout}
  permissions: {write: '^(orders|amq\.default)$', read: ^orders$}
  rabbitmqClusterReference: {name: shop}
---
apiVersion: leveret.io/v1beta1
kind: Exchange
metadata: {name: orders}
spec:
  name: orders
  vhost: sales
  type: topic
  durable: true
  rabbitmqClusterReference: {name: shop}
---
apiVersion: leveret.io/v1beta1
kind: Queue
metadata: {name: orders}
spec:
  name: orders
  vhost: sales
  type: quorum
  durable: true
  rabbitmqClusterReference: {name: shop}
---
apiVersion: leveret.io/v1beta1
kind: Binding
metadata: {name: orders}
spec:
  vhost: sales
  source: orders
  destination: orders
  destinationType: queue
  routingKey: 'placed.#'
  rabbitmqClusterReference: {name: shop}
---
apiVersion: leveret.io/v1beta1
kind: Policy
metadata: {name: retries}
spec:
  name: retries
  vhost: sales
  pattern: ^orders$
  applyTo: queues
  definition: {delivery-limit: 50}
  rabbitmqClusterReference: {name: shop}
