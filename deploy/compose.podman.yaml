# Give this after compose.yaml when the engine is Podman.
services:
  worker:
    # Podman 4.3 ignores `systempaths=unconfined` when it comes from Compose. This is Podman's own option for it.
    security_opt: [unmask=ALL]
