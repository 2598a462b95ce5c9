"""Shows that a rewritten model computes what the original means."""
