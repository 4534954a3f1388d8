"""Posteriors known through Monte Carlo draws, and how far those can be trusted."""
