"""What a rule sees: decorators, the builder and its values."""
