"""Suites of tests for a model that is not being trained: making, storing and replaying them."""
