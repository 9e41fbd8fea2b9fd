"""The probe's raw output to facts."""
