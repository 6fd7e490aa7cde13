"""Reading table files, and what their cells mean."""
