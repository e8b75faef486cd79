"""A recorded computation as a flat list of steps: what formulas and compiled code start from."""
