"""The views that an app defines."""

from orderloom.events.sources import Sources


class Views:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def view(self) -> object:
        raise NotImplementedError
