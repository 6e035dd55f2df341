"""`edgebake score`: judges a file that another tool made against the recipe's model and data."""
