"""Carrying the core's calls between peers: sealed, over HTTP."""
