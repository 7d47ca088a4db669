"""Tables and YAML, as people save them."""
