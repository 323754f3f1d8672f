"""Follows chains and publishes their decoded logs."""
