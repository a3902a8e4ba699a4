"""Metrics, statistics and findings: arrays in, tables out."""
