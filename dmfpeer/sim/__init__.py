"""The core and its rivals on a virtual clock and network."""
