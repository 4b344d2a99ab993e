"""The operator's pages: HTML made on the server, which a small script keeps up to date."""
