"""`tune`: from one diagnosed run, through its cures and a search, to a confirmed command."""
