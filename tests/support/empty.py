"""An app with nothing in it, which loads quickly."""

from orderloom import App

app = App()
