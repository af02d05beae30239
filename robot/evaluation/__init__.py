"""Measuring robustness: the attack sequences, their self-checks, and the frozen set."""
