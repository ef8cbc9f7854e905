"""What can be read from a `Solution`. Knows nothing of how it was made."""
