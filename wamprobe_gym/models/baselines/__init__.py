"""Models that are right, or broken in known ways."""
