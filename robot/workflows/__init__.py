"""Whole jobs, from settings to a result. The command line and the Python API both call these."""
