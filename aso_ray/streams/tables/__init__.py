"""Tables as streams of rows."""
