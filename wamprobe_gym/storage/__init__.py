"""Atomic, checksummed files and the content-addressed cache. Knows no domain type."""
