# The schema's defaults.
{}
