"""One module per group of commands; `orderloom.cli.main` finds them."""
