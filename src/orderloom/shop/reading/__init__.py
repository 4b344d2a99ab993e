"""Reading carts from files, as people and their spreadsheets save them."""
