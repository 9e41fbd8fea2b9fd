"""What is done on a job's hosts, through the job's own launcher."""
