"""The built-in app."""

from orderloom import App

app = App()
