"""RobOT's loop and its parts. Start at `loop.py`, then read `cycle.py` and `stopping.py`."""
