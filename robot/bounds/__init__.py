"""Bounds on a model's outputs over a whole ball of images: the means of a proof."""
