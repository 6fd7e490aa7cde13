"""A run: six stages in pipeline.py, a file for each, and what they share."""
