"""Fully connected networks in the notation of the course: build, train, plot, save."""
