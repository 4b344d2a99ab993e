"""A PostgreSQL server that Orderloom starts by itself."""

from orderloom.db.embedded.server import embedded_server, make_folder, throwaway_server

__all__ = ["embedded_server", "make_folder", "throwaway_server"]
