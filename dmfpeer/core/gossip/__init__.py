"""Talking to other peers: whom to call, the exchange, and what its messages carry."""
