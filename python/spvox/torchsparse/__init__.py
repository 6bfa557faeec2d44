"""TorchSparse's two interfaces: `v1` is that of 1.4.0, and `v2` that of 2.1.0."""
