"""Attacks. Each is a frozen record of options and a `Generator`."""
