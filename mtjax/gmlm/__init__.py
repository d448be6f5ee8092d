"""Tensor-on-tensor regression: low-rank generalised linear models."""
