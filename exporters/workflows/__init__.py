"""What the commands do: build, sweep, tune, explain and release, with the output folder and the report."""
