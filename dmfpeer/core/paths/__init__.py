"""What this peer has found out for itself about its paths, and which one it probes next."""
