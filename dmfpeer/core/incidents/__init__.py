"""What is wrong with the network, where, and since when."""
