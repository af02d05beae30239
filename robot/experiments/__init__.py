"""Comparisons of methods, on a grid runner."""
