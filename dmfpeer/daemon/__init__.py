"""The I/O around the core: probes, peer exchange, REST, metrics, the state file and systemd."""
