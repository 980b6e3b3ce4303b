"""Reading a peer without changing it: answers, decisions and status."""
