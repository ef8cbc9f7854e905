"""Formulas and data frames (the `frames` extra). Tables are read and made through Narwhals."""
