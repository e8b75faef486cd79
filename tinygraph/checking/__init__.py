"""Hand-derived gradients against automatic ones, and automatic ones against finite differences."""
