"""Where frames come from: a file for each source."""
