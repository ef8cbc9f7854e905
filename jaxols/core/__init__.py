"""From rows to a `Solution`: the kernels, the rank decision and the choice of route."""
