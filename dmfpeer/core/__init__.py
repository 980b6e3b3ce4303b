"""One peer as a state machine. No socket and no clock: it is handed `now` and a random generator."""
