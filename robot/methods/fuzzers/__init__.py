"""Fuzzers: an objective and a feedback rule each, on one batched search."""
