"""Rules for PyTorch operators, one file a family."""
