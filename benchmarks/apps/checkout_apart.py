"""The shop's checkout, with a transaction for each step."""

from orderloom import App, shop

app = App()
checkout = app.flow("checkout", details=shop.Cart)

for step in shop.checkout.steps:
    checkout.step(step)
