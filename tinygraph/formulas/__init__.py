"""The backward pass as formulas. Start at `derivation.py`; `chain.py` applies the ops' rules."""
