"""From cells to numbers, categories, dates and labels."""
