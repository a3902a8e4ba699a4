"""Driving any environment in batches: the simulators, the general suite and frames."""
