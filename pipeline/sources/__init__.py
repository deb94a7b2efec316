"""From a path, URL or name to keyed, split rows."""
