"""The boundary to the user's model: loading, saving, and what it really takes and returns."""
