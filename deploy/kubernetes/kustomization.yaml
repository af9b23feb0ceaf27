apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [brokers.yaml, coordinators.yaml, workers.yaml, autoscaler.yaml]
images:
  # Where you pushed the images of deploy/Dockerfile. The second is its target `agent`.
  - {name: acpq, newName: acpq, newTag: latest}
  - {name: acpq-agent, newName: acpq-agent, newTag: latest}
# For the sandbox in the workers:
# patches: [{path: sandbox.yaml, target: {kind: Deployment, name: worker}}]
