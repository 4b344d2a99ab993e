"""Orders that wait for a signal, and become late: most after a day, and a few within seconds."""

from benchmarks.apps.saga import Details, nothing
from orderloom import App

SOON = 3

app = App()

patient = app.flow("patient", details=Details)
patient.step(name="await_payment", signal="paid", late_after=86400)(nothing)

urgent = app.flow("urgent", details=Details, late_after=SOON)
urgent.step(name="await_payment", signal="paid")(nothing)
