"""What each PyTorch operator means, in NumPy. Written from the definitions; nothing here is shared with a rule."""
