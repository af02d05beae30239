"""What people see of a run. A result becomes one `Document`, which each of `formats/` renders."""
