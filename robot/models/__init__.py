"""The boundary to the user's model: opening, saving, and what it takes and returns."""
