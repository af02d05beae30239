"""What a command works on: the user's model, data and threat, opened once and checked."""
