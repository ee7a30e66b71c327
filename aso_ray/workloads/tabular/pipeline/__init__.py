"""What happens to a row whatever the model."""
