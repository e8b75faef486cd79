"""The forward and backward pass as a picture, and as a page to step through."""
