"""Gibbs sampling, for those who ask for it by name."""
