"""Arrays in and out: what users may pass, and how it reaches JAX. Knows no regression."""
