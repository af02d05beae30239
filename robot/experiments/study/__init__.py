"""`robot study`: designs that observe models, and analyses that correlate what they saw."""
