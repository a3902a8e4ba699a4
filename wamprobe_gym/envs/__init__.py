"""The environments, and the simulators that drive any environment in batches."""
