"""Charts hold numbers and draw themselves with Matplotlib. They know nothing of models."""
