"""What users' code does with a connected app. `App` and `app.sync` both have these calls."""
