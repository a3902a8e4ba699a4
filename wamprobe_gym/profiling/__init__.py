"""Holding models against true branches, in open loop."""
