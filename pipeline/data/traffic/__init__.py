"""The folder of `serve --log`: the answers that were given, and what people said of them."""
