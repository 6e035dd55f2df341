"""From a recipe to the graph of stages that builds and verifies it. Imports no framework."""
