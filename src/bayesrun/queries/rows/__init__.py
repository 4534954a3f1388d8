"""Answers with a row for each row of a table, and where they go."""
