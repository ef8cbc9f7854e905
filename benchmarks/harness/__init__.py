"""What the pytest benchmarks and `accelerator.py` share."""
