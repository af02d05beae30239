"""Scores of single tests."""
