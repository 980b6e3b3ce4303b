"""Who is in the cluster: the table of cards, suspicion of the silent, and this peer's own identity."""
