"""The round-trip time between any two hosts of a fleet, from measuring only a few pairs."""

__version__ = "0.1.0"
