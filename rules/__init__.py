"""The built-in rules. They arrive by entry point, and use nothing that a plugin cannot."""
