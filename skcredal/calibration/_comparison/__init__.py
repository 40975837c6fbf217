"""How CalibratorCV compares its candidates."""
