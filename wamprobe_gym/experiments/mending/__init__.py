"""Collecting data under a model's own control, and testing whether training on it helps."""
