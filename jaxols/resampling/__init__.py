"""Bootstraps, tests and cross-validation: many fits that differ in their weights or outcome."""
