"""Pictures of models and answers. Each is a record of numbers that draws itself on Matplotlib axes."""
