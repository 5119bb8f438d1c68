"""What solves an output layer: ridge, descent, their losses, and calibration."""
