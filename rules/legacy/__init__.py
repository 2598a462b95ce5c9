"""Rules for operators and spellings that ONNX has removed."""
