"""Latency matrices: read from files, or generated."""
