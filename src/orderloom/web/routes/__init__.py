"""One module per group of routes; `orderloom.web.api` finds them."""
