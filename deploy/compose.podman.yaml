# Give this after compose.yaml when the engine is Podman.
services:
  worker:
    # Compose sends `systempaths=unconfined` in a field that Podman 4.3 ignores. Docker refuses this name for it.
    security_opt: [unmask=ALL]
