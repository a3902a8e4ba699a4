"""Protocols, the task, the records that several layers share, errors and seeding."""
