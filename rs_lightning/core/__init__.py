"""The mathematics: the responsibility map, the heads, the solver and label shift. Needs torch alone."""
