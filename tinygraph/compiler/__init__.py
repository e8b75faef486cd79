"""`jit`: trace a function once, then replay it as generated NumPy or as machine code."""
