"""The shop with only the views that the previous release has too."""

from orderloom.shop import app

for name in ("best_sellers", "sales_by_name"):
    del app.views._views[name, 1]
