"""Programs that load our files, one file each: what they need, and the check that a file has it."""
