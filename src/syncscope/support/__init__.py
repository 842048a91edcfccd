"""Small tools that several layers share. Importing this package imports none of them."""
