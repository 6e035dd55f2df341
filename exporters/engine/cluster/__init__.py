"""Runs stages as Ray tasks, on nodes that share no file system with the caller."""
