"""One run: assemble, fit, score, plot and track."""
