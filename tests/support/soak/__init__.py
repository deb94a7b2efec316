"""The harness of the fault soak. docs/soak.md describes its method."""
