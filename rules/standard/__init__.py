"""Rules for standard operators that an old opset lacks or a target refuses."""
