"""Recording true branches, and reading them back piece by piece."""
