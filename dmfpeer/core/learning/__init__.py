"""Turning measurements into vectors, for this peer and for hosts without a daemon."""
