"""Quantised operators, ONNX's and ONNX Runtime's. Weights keep their size.

In reading order: `linear` (QuantizeLinear and DequantizeLinear), `packing` (codes of fewer than 8 bits), `qlinear`
(static 8 bits), `integer` and `recurrent` (dynamic 8 bits), `blocks` (4-bit weights).
"""
