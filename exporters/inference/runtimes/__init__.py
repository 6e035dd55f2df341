"""One runner interface over every artifact format."""
