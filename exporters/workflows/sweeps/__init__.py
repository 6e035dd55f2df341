"""Many builds as one graph, and the table that compares them."""
