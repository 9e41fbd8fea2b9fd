"""The SQLite exports and the reports of Nsight Systems, to a Recording."""
