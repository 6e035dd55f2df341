"""Output folders and their manifests."""
