"""The HTTP server of every port, and the REST API."""
