"""Finding, reading and preprocessing samples and their labels."""
