apiVersion: apps/v1
kind: Deployment
metadata:
  name: coordinator
  namespace: acpq
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: acpq-coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: acpq-coordinator}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: acpq
          args: [coordinator, --metrics-port, "9464", --metrics-host, 0.0.0.0, --log-format, json]
          env:
            - {name: ACPQ_CLUSTER, value: /etc/acpq/coordinator.json}
          ports:
            - {name: metrics, containerPort: 9464}
          # No liveness probe: /healthz fails while the broker is away, which no restart mends.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cluster, mountPath: /etc/acpq, readOnly: true}
      volumes:
        - {name: cluster, secret: {secretName: coordinator, defaultMode: 0440}}
