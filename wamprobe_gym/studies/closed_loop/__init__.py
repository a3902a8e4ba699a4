"""Letting models steer."""
