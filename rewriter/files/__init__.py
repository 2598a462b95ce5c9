"""Reads and writes the user's files: `loading` opens a model, `samples` its inputs, and `saving` writes the result."""
