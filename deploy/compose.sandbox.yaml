# Lets bubblewrap work in the workers, and loosens their containers for that. See docs/reference/deployment.md.
services:
  worker:
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
