"""Graph-to-graph work that any compiled place can use."""
