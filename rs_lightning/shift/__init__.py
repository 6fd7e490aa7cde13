"""Label shift: calibration, the estimated mix, and a tracker for streams."""
