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
          image: acpq
          args: [worker, --slots, "4"]
          env:
            - {name: ACPQ_CLUSTER, value: /etc/acpq/worker.json}
          envFrom:
            - secretRef: {name: agents, optional: true}
          readinessProbe:
            exec: {command: [acpq, workers, --format, quiet]}
            periodSeconds: 30
            timeoutSeconds: 20
          resources:
            requests: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cluster, mountPath: /etc/acpq, readOnly: true}
      volumes:
        - {name: cluster, secret: {secretName: worker, defaultMode: 0440}}
