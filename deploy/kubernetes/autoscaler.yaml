# It needs an adapter, such as prometheus-adapter, that serves the gauge as an external metric.
# Every coordinator reports the whole queue, so the adapter must take the `max`, not the sum.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker
  namespace: acpq
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 1
  maxReplicas: 50
  metrics:
    - type: External
      external:
        metric:
          name: acpq_queue_depth
          selector: {matchLabels: {queue: pool-default}}
        # A worker for as many jobs as it has slots.
        target: {type: AverageValue, averageValue: "4"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 60}]
