apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [brokers.yaml, coordinators.yaml, workers.yaml, autoscaler.yaml]
images:
  # Where you pushed the image of deploy/Dockerfile.
  - {name: acpq, newName: acpq, newTag: latest}
