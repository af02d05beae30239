"""Labelled images: reading them as people save them, and cutting the three splits."""
