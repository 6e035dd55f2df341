"""Head patches: each replaces a model's last module by one that quantizes better. One file per model family."""
