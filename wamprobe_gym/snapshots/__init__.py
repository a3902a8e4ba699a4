"""Snapshot and restore over a whole wrapper stack."""
