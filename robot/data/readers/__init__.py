"""One reader for each way of storing images. Each returns `Raw` splits, uninterpreted."""
