"""What everything else builds on: plans, populations, update rules, settings and errors."""
