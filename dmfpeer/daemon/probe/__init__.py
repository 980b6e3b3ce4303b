"""Measuring one round trip, by ICMP or by the UDP echo."""
