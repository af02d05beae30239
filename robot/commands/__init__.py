"""One file for each command. Its `run` serves the command line and the Python function alike.

Every `run` takes the same steps: it checks its settings, opens the subject, computes, saves, and
returns a result for `report` to render.
"""
