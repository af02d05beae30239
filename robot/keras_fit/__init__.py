"""Robustness inside the user's own `model.fit`."""
