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
          args: [coordinator]
          env:
            - {name: ACPQ_CLUSTER, value: /etc/acpq/coordinator.json}
          readinessProbe:
            exec: {command: [acpq, workers, --format, quiet]}
            periodSeconds: 30
            timeoutSeconds: 20
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cluster, mountPath: /etc/acpq, readOnly: true}
      volumes:
        - {name: cluster, secret: {secretName: coordinator, defaultMode: 0440}}
