"""Decides what fires: matching, depth, correlation, throttles and polls."""
