"""Real daemons on an emulated network."""
