"""Regressions that share one long table: each takes a group of its rows, or a window."""
