"""What depends on what: by element for the planner, and by name for the queries about the graph."""
