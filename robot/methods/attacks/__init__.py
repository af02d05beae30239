"""Attacks. Each gets its name from a line in `methods/registry.py`."""
