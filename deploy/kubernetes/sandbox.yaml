# Lets bubblewrap work in the workers, and loosens their containers for that. See docs/reference/deployment.md.
- {op: add, path: /spec/template/spec/hostUsers, value: false}
- {op: add, path: /spec/template/spec/securityContext/seccompProfile, value: {type: Unconfined}}
- {op: add, path: /spec/template/spec/securityContext/appArmorProfile, value: {type: Unconfined}}
- {op: add, path: /spec/template/spec/containers/0/securityContext/procMount, value: Unmasked}
