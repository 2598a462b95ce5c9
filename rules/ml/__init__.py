"""Classical models of `ai.onnx.ml` as tensor operators, for a target that lacks that domain.

Where ONNX leaves a case open, they follow ONNX Runtime, which is their reference. In reading order: `features`,
`scores` (what all predictors do last), `linear`, `trees`.
"""
