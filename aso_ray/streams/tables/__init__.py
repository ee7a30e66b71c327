"""Tables as streams of rows. `stream.open_table` is the way in."""
