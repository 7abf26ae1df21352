name: control-plane
version: 1.0.0
description: The server that follows Git, heals drift and serves the console
