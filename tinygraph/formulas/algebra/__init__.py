"""Simplifying formulas. `terms.py` has their normal form, and `writing.py` leads back out of it.

Three classes compute in that form, each adding to the one before: `Algebra` multiplies and adds,
`Linear` knows transposes and matrix products, and `Identities` applies any op.
"""
