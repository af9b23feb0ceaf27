apiVersion: v1
kind: Service
metadata:
  name: brokers
  namespace: acpq
spec:
  clusterIP: None
  # A broker is ready only once it has found the others, by these names.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: acpq-broker}
  ports:
    - {name: clients, port: 4222}
    - {name: routes, port: 6222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: broker
  namespace: acpq
spec:
  serviceName: brokers
  replicas: 3
  ordinals: {start: 1}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: acpq-broker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: acpq-broker}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: acpq-broker}
      containers:
        - name: nats
          image: nats:2.15.1-alpine
          command:
            - sh
            - -c
            - >-
              cd /etc/acpq/$HOSTNAME &&
              exec nats-server --config nats.conf --store_dir /data --http_port 8222
          ports:
            - {name: clients, containerPort: 4222}
            - {name: routes, containerPort: 6222}
            - {name: monitoring, containerPort: 8222}
          # Ready means caught up, so an upgrade waits for that before it stops the next broker.
          readinessProbe:
            httpGet: {path: /healthz, port: monitoring}
            timeoutSeconds: 5
          startupProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitoring}
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitoring}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: broker-1, mountPath: /etc/acpq/broker-1, readOnly: true}
            - {name: broker-2, mountPath: /etc/acpq/broker-2, readOnly: true}
            - {name: broker-3, mountPath: /etc/acpq/broker-3, readOnly: true}
      volumes:
        - {name: broker-1, secret: {secretName: broker-1, defaultMode: 0440}}
        - {name: broker-2, secret: {secretName: broker-2, defaultMode: 0440}}
        - {name: broker-3, secret: {secretName: broker-3, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: brokers
  namespace: acpq
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: acpq-broker}
---
# The monitoring port needs no credentials, so no pod may reach it. The node's probes still do.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: brokers
  namespace: acpq
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: acpq-broker}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 4222}]
    - ports: [{port: 6222}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: acpq-broker}
