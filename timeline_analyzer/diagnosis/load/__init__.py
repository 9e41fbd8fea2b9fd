"""What the hosts' samples add to a diagnosis."""
