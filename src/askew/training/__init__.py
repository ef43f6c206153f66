"""From stored samples to a version: windows, a fit of each model kind, calibration, and the choice between them."""
