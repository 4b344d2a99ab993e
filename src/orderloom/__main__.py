"""`python -m orderloom` is the `orderloom` command."""

from orderloom.cli.main import main

main()
