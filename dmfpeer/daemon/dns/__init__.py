"""The DNS listener. It is imported only when `--dns` is set."""
