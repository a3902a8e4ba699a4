"""Holding a model's predictions against the true branches."""
