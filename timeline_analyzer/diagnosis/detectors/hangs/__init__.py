"""Jobs that have stopped moving."""
