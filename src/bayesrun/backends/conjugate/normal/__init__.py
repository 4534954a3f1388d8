"""Blocks that are Normal given the rest, and the covariance matrices above them."""
