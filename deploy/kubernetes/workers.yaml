apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  namespace: acpq
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: acpq-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: acpq-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # SIGTERM lets running steps finish, and a step's default timeout is 15 minutes.
      terminationGracePeriodSeconds: 960
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: acpq-agent
          args: [worker, --slots, "4", --metrics-port, "9464", --metrics-host, 0.0.0.0, --log-format, json]
          env:
            - {name: ACPQ_CLUSTER, value: /etc/acpq/worker.json}
          envFrom:
            - secretRef: {name: agents, optional: true}
          ports:
            - {name: metrics, containerPort: 9464}
          # No liveness probe: /healthz fails while the broker is away, which no restart mends.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cluster, mountPath: /etc/acpq, readOnly: true}
      volumes:
        - {name: cluster, secret: {secretName: worker, defaultMode: 0440}}
