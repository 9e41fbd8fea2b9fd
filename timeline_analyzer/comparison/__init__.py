"""Statistics, ranking and the reading of a scaling table. Nothing here runs a job."""
