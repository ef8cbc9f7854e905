"""One derivative rule for every method and device, from the equations that a solution satisfies."""
