"""What each member has published: its vectors, a few measurements, and what they predict."""
