"""One module per subcommand: the only code that prints or exits."""
