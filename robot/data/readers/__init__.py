"""One reader for each format. A reader returns `Raw` splits, and `formats.py` registers it."""
