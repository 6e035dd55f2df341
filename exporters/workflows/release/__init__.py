"""Release bundles: making them, and checking them with only a runtime installed."""
