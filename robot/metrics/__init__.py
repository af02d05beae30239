"""Scores of single tests, and the coverage of many."""
