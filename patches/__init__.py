"""Changes to other people's models, graphs and libraries, made in memory."""
