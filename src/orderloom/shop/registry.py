"""The App that the shop's modules register themselves with."""

from pathlib import Path

from orderloom import App

app = App()
app.migrations(Path(__file__).with_name("migrations"), name="shop")
