"""Brings what the hosts record into the run folder, while the job runs and after."""
