"""Learners' files: reading them, running the one function that is checked, and the class table."""
