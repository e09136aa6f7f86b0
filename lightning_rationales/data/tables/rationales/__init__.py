"""A table's rationale cells, as spans of words. Each notation has a parser that gives spans of characters."""
