"""The functions that users call with arrays."""
