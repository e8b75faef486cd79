"""The native back end: a program as fused, vectorised machine code, through llvmlite."""
