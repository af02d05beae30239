"""`robot compare`: cells that retrain and test a model, and the statistics that rank them."""
