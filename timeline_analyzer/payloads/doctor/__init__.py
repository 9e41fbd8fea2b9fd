"""What `doctor` runs on the hosts. It travels together with the probe, and runs on Python 3.7 and later."""
