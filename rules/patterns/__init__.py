"""Rules that match several nodes."""
