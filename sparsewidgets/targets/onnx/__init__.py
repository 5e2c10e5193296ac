"""Exports to ONNX, which ONNX Runtime runs."""
