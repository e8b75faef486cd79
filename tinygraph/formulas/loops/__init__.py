"""Loops, written once with their index.

Printed formulas and pictures share one model of a loop. `template.py` merges the formulas of its
turns into a typical one, `counters.py` gives each turn its value of t, and `families.py` calls what
differs from turn to turn by an indexed name, such as `h[t - 1]`.

For `explain`, `finding.py` picks the loops, `backward.py` derives each turn by itself, and
`rolling.py` and `naming.py` make a program of the result.
"""
