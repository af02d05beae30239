"""Whatever makes tests or chooses among them: attacks, fuzzers and selectors."""
