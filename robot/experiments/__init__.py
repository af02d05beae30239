"""The experiments of `compare` and `study`, and the grid runner that both use."""
