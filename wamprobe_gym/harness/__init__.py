"""What every study runs on: its options, its env, its workers and its caches."""
