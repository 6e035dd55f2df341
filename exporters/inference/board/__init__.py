"""Runs TFLite files on another machine, through the standard input and output of a command that starts Python there."""
