"""The engine. Read `tensor.py`, `op.py` and `backward.py`, in that order; the rest serves them."""
